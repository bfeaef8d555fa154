//! `keepwarm suggest`. All that it prints is valid in a configuration file.

use anyhow::Result;

use super::{admin_client, say};
use crate::config::{Config, HostPort};
use crate::insight::suggestions;

/// With no `addresses`, it asks the sidecar of the configuration.
pub async fn run(config: &Config, mut addresses: Vec<HostPort>) -> Result<()> {
    if addresses.is_empty() {
        addresses.push(admin_client::address(config)?);
    }
    addresses.sort();
    addresses.dedup();
    let mut surveys = Vec::new();
    for address in &addresses {
        surveys.push(admin_client::json(address, "/survey").await?);
    }
    say(suggestions(surveys).trim_end())
}
