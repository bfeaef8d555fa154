//! Asks a node for its peers. Only this, never a reply to a client, shows that an address is real.

use std::time::Duration;

use foldhash::HashSet;

use super::Context;
use super::members::Members;
use super::rewrite::{Announcement, Form};
use crate::base::clock::Moment;
use crate::base::context::UpstreamKey;
use crate::config::HostPort;
use crate::resp::{Protocol, Value};
use crate::upstream::{Batch, Failure, Mode, RedisClient};

/// The least time between discoveries on one node, however many addresses a client forges.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// What a node last said about its peers.
#[derive(Default)]
pub struct Discovery {
    pub mode: Option<Mode>,
    pub members: Members,
    peers: HashSet<HostPort>,
    began: Moment,
}

impl Discovery {
    /// Whether this node would name `address` in a reply like `announcement`.
    pub fn confirms(&self, announcement: &Announcement, address: &HostPort) -> bool {
        self.may_send(announcement) && self.peers.contains(address)
    }

    /// Whether a node of this kind sends such replies at all. A script or a PUBLISH can fake these two.
    pub fn may_send(&self, announcement: &Announcement) -> bool {
        match (announcement.form, self.mode) {
            (Form::Event, Some(mode)) => mode == Mode::Sentinel,
            (Form::Redirect, Some(mode)) => (mode == Mode::Cluster) != announcement.reply().starts_with(b"-REDIRECT"),
            _ => true,
        }
    }

    /// Asks again, unless a discovery began after `since`. keepwarm's own login goes first. If that does
    /// not find all that is `wanted`, the client's is tried, since a Sentinel often has another password.
    pub async fn refresh(
        &mut self,
        context: &Context,
        client: UpstreamKey,
        wanted: &[HostPort],
        since: Moment,
    ) -> Result<(), Failure> {
        if self.mode.is_some() && self.began > since {
            return Ok(());
        }
        tokio::time::sleep_until(context.clock.instant(self.began + MIN_INTERVAL)).await;
        *self = Self { mode: self.mode, began: context.clock.now(), ..Self::default() };
        let own = context.dialer.own_login().unwrap_or_default().filter(|own| Some(own) != client.login.as_ref());
        if own.is_some() {
            let asked = self.ask(context, &UpstreamKey { login: own, ..client.clone() }).await;
            if asked.is_ok() && wanted.iter().all(|address| self.peers.contains(address)) {
                return Ok(());
            }
        }
        self.ask(context, &client).await
    }

    async fn ask(&mut self, context: &Context, key: &UpstreamKey) -> Result<(), Failure> {
        let mut redis = match RedisClient::open(&*context.dialer, key, Protocol::Resp2).await {
            // The address that the client reached may take no new connection, while the name leads to one that does.
            Err(Failure::Unreachable(_)) if key.peer.is_some() => {
                RedisClient::open(&*context.dialer, &UpstreamKey { peer: None, ..key.clone() }, Protocol::Resp2).await?
            }
            opened => opened?,
        };
        self.mode = Some(redis.mode);
        let announcements = announcements(&mut redis).await?;
        for announcement in &announcements {
            self.peers.extend(announcement.addresses(key.node.host(), context.tls));
        }
        self.members = Members::of(&announcements, key.node.host(), context.tls);
        Ok(())
    }
}

/// Every reply in which this server names its peers. A query that it refuses is left out.
pub async fn announcements(redis: &mut RedisClient) -> Result<Vec<Announcement>, Failure> {
    let (mut batch, mut forms) = (Batch::default(), Vec::new());
    let mut query = |form, name, args: &[&[u8]]| {
        batch.add(name, args);
        forms.push(form);
    };
    match redis.mode {
        Mode::Cluster => {
            query(Form::Slots, "cluster|slots", &[]);
            query(Form::Shards, "cluster|shards", &[]);
            query(Form::Nodes, "cluster|nodes", &[]);
        }
        Mode::Sentinel => {
            let groups = redis.ask("sentinel|masters", &[]).await?;
            query(Form::Instances, "sentinel|masters", &[]);
            for name in groups.items().iter().filter_map(|group| group.field("name").and_then(Value::bytes)) {
                query(Form::Instances, "sentinel|replicas", &[name]);
                query(Form::Instances, "sentinel|sentinels", &[name]);
            }
        }
        Mode::Standalone => {
            query(Form::Role, "role", &[]);
            query(Form::Info, "info", &[b"replication"]);
        }
    }
    let replies = redis.call_raw(&batch).await?;
    Ok(replies.into_iter().zip(forms).filter_map(|(reply, form)| Announcement::new(form, reply)).collect())
}
