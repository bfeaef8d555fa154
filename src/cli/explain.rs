//! `keepwarm explain KEY`. It reads the key's expiry, and changes nothing.

use anyhow::{Context, Result, bail};

use super::{admin_client, say};
use crate::admin::{Explanation, Question};
use crate::base::clock::Clock;
use crate::base::context::UpstreamKey;
use crate::config::{Config, Source};
use crate::insight::printable;
use crate::renewal::{Expiries, Expiry};
use crate::rules::{Event, RuleSet};
use crate::upstream::{Dialer, Failure, Mode, RedisClient, Target};

/// `rules` are those of the flags and the file. They matter only if no sidecar answers.
pub async fn run(mut config: Config, rules: Result<RuleSet>, db: u32, key: &[u8]) -> Result<()> {
    let mut question = Question { db, key: key.to_vec(), expiry: None };
    let mut running = ask(&config, &question).await.ok();
    // Told only where the sidecar is, it looks at the sidecar's server. Told of another server, it ignores the sidecar.
    let is_default = config.upstream == Source::default().load_general()?.upstream;
    if let Some(sidecar) = running.as_ref().filter(|_| is_default) {
        config.upstream = sidecar.upstream.parse()?;
    }
    running.take_if(|sidecar| sidecar.upstream != config.upstream.to_string());

    let look = look(&config, db, key).await.context("cannot read the key's TTL");
    question.expiry = look.as_ref().ok().and_then(|look| look.ok());
    let (explanation, source) = match (running, rules) {
        (Some(_), rules) => {
            let explanation = ask(&config, &question).await?;
            let differs = |rules: &RuleSet| {
                !rules.rules.is_empty() && Explanation::by_rules(rules, &question).rule != explanation.rule
            };
            let source = match rules.as_ref().map(differs) {
                Ok(false) => "the running sidecar",
                Ok(true) => "the running sidecar, whose rule differs from the one given here",
                Err(_) => "the running sidecar; the rules given here are not valid",
            };
            (explanation, source)
        }
        (None, rules) => {
            (Explanation::by_rules(&rules?, &question), "the rules given here; no sidecar of this server answers")
        }
    };
    say(format!("source    {source}\nkey       {} (db {db})\n{}", printable(key), explanation.rule))?;
    explanation.history.iter().try_for_each(say)?;
    match look? {
        Ok(_) => explanation.outlook.iter().try_for_each(say),
        Err(Event::Persistent) => say("ttl       none\nnext hit  changes nothing: a key is never given a TTL"),
        Err(Event::Gone) => say("ttl       the key does not exist\nnext hit  none: a miss renews nothing"),
        Err(_) => bail!("the key's expiry could not be read exactly; try again"),
    }
}

async fn look(config: &Config, db: u32, key: &[u8]) -> Result<Result<Expiry, Event>> {
    let dialer = Dialer::new(config, None).await?;
    let (mut upstream, mut target) =
        (UpstreamKey { db, ..UpstreamKey::of(config.upstream.address.clone()) }, Target::new(db, key));
    loop {
        let mut redis = RedisClient::open_as_self(&dialer, &upstream).await?;
        if redis.mode == Mode::Sentinel {
            bail!("upstream is a Sentinel, which holds no keys; name its primary with --upstream");
        }
        match Expiries::new(&mut redis, Clock::start()).look(&[&target]).await?.remove(0) {
            Err(moved @ Failure::Moved { .. }) => {
                upstream = target.follow(&moved, &upstream).context("the cluster keeps redirecting it")?
            }
            look => return Ok(look?),
        }
    }
}

async fn ask(config: &Config, question: &Question) -> Result<Explanation> {
    admin_client::json(&admin_client::address(config)?, &question.path()).await
}
