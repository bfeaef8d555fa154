//! `keepwarm check`: tries each command that the rules need, without changing a key.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::task::JoinSet;

use super::grants::Refusals;
use super::{Misconfigured, say};
use crate::base::context::UpstreamKey;
use crate::cluster::rewrite::Tls;
use crate::cluster::{Members, announcements};
use crate::config::{Address, Config, HostPort};
use crate::rules::Matcher;
use crate::transport::resolve;
use crate::transport::tls::acceptor;
use crate::upstream::{Dialer, Failure, Mode, RedisClient};

/// Finds what is wrong with a configuration without the server: files, certificates, unsafe addresses.
pub async fn offline(config: &Config) -> Result<Dialer> {
    Matcher::new(&config.rules)?;
    acceptor(config)?;
    let listen = match &config.listen {
        Address::Tcp(address) => Some(resolve(address).await.with_context(|| format!("listen: {address}"))?),
        Address::Unix(_) => None,
    };
    Dialer::new(config, listen).await
}

pub async fn run(config: &Config, is_offline: bool) -> Result<()> {
    let dialer = Arc::new(offline(config).await.map_err(Misconfigured)?);
    say(format!("ok    the configuration is valid; listen {}, upstream {}", config.listen, config.upstream))?;
    for rule in &config.rules {
        say(format!("      rule {}: {}", rule.name(), rule.summary()))?;
    }
    if config.rules.is_empty() {
        say("note  there is no rule, so keepwarm only relays and observes")?;
    }
    for variable in super::flags::unknown_variables() {
        say(format!("note  {} is not a setting, and has no effect", variable.escape_debug()))?;
    }
    for caution in config.cautions() {
        say(format!("note  {caution}"))?;
    }
    if is_offline {
        return Ok(());
    }
    let scope = UpstreamKey::of(config.upstream.address.clone());
    let mut redis = match RedisClient::open_as_self(&*dialer, &scope).await {
        Err(Failure::Login) if dialer.own_login()?.is_none() => {
            return say("ok    the server answers, and wants a login\n\
                 note  keepwarm will use each client's; to check grants and nodes, put a client's login in --upstream");
        }
        redis => redis.with_context(|| config.upstream.to_string())?,
    };
    say(format!("ok    reached {} ({})", redis.server, format!("{:?}", redis.mode).to_lowercase()))?;
    let problems = problems(config, &dialer, &scope, &mut redis).await?;
    for problem in &problems {
        say(format!("FAIL  {problem}"))?;
    }
    if !problems.is_empty() {
        bail!("the server refuses what keepwarm needs");
    }
    match redis.mode {
        Mode::Sentinel => {
            say("note  a Sentinel holds no keys; to check the rules' grants, name its primary in --upstream")
        }
        _ => say("ok    every command that the rules need is allowed"),
    }
}

async fn problems(
    config: &Config,
    dialer: &Arc<Dialer>,
    scope: &UpstreamKey,
    redis: &mut RedisClient,
) -> Result<BTreeSet<String>> {
    let mut problems = BTreeSet::new();
    match announced_nodes(config, redis).await {
        Ok(nodes) => problems.extend(try_nodes(dialer, nodes, redis.mode).await?),
        Err(failure) => drop(problems.insert(format!("finding nodes: {failure}"))),
    }
    if redis.mode == Mode::Sentinel {
        return Ok(problems);
    }
    let node = match redis.primary().await {
        Ok(primary) => primary.map_or(scope.node.clone(), |primary| Address::Tcp(primary).into()),
        Err(failure) => return Ok(problems.into_iter().chain([format!("renewal: {failure}")]).collect()),
    };
    let (scope, mut refusals) = (UpstreamKey::of(node), Refusals::default());
    for rule in &config.rules {
        for pattern in &rule.patterns {
            let tried =
                async { refusals.try_rule(RedisClient::open_as_self(&**dialer, &scope).await?, rule, pattern).await };
            if let Err(failure) = tried.await {
                refusals.note(failure);
            }
        }
    }
    problems.extend(refusals.into_problems(&redis.server));
    if !redis.is_direct && config.rules.iter().any(|rule| rule.moves_expiries()) {
        say(
            "note  the server does not identify itself, so it is taken for a proxy: keepwarm will not rely on WATCH, \
             which rules out min_ttl",
        )?;
    }
    // No fault while clients stay in database 0, as most do and as a cluster's must.
    if config.rules.iter().any(|rule| rule.db.is_none() && rule.moves_expiries())
        && redis.mode == Mode::Standalone
        && let Err(Failure::NoCommand(_)) = redis.ask("select", &[b"0"]).await
    {
        say("note  without +select, only keys in database 0 are renewed")?;
    }
    if config.rules.iter().any(|rule| rule.local_cache.is_some()) {
        // The cache runs under each client's login, so a refusal of keepwarm's own is no fault.
        say("note  local_cache needs +client|tracking +get +pttl for each client's user")?;
    }
    Ok(problems)
}

/// The nodes that clients will be relayed to. Those that their peers know to be down are left out.
async fn announced_nodes(config: &Config, redis: &mut RedisClient) -> Result<BTreeSet<HostPort>, Failure> {
    let (host, tls) = (config.upstream.address.host(), Tls { upstream: config.upstream.tls, listener: false });
    match redis.mode {
        Mode::Standalone => return Ok(BTreeSet::new()),
        // Discovery passes over a refused query, and here the refusal has to be named.
        Mode::Cluster => drop(redis.ask("cluster|slots", &[]).await?),
        Mode::Sentinel => {}
    }
    let members = Members::of(&announcements(redis).await?, host, tls);
    Ok(members.iter().filter(|member| !member.has_failed).map(|member| member.endpoint.clone()).collect())
}

/// Connects to all nodes at once, and returns what went wrong.
async fn try_nodes(dialer: &Arc<Dialer>, nodes: BTreeSet<HostPort>, mode: Mode) -> Result<Vec<String>> {
    let attempt = |node: HostPort| {
        let dialer = dialer.clone();
        async move {
            match RedisClient::open_as_self(&*dialer, &UpstreamKey::of(Address::Tcp(node.clone()))).await {
                // Sentinels and the servers that they watch often have different passwords.
                Err(Failure::Login) if mode == Mode::Sentinel => None,
                opened => opened.err().map(|failure| format!("node {node}: {failure}")),
            }
        }
    };
    let count = nodes.len();
    let attempts: JoinSet<_> = nodes.into_iter().map(attempt).collect();
    let problems: Vec<_> = attempts.join_all().await.into_iter().flatten().collect();
    if count > 0 && problems.is_empty() {
        say(format!("ok    reached every node that it announces ({count})"))?;
    }
    Ok(problems)
}
