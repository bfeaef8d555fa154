//! Node addresses in the server's replies, and their replacement with keepwarm's own.
//!
//! Only the addresses and ports change; every other byte stays as the server sent it. Whether an address is
//! real is not decided here: a script can forge any reply.

mod records;
mod text;

use std::ops::Range;

use bytes::Bytes;

use crate::config::HostPort;
use crate::resp::{Request, Value};

/// The kinds of reply that name nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Form {
    /// MOVED, ASK and REDIRECT.
    Redirect,
    Slots,
    Shards,
    /// CLUSTER NODES and REPLICAS.
    Nodes,
    Role,
    Info,
    /// A Sentinel's `[host, port]`.
    Pair,
    /// A Sentinel's descriptions of instances.
    Instances,
    /// A message that a Sentinel publishes.
    Event,
    /// A push that tells a client where to go during maintenance, after CLIENT MAINT_NOTIFICATIONS ON.
    Maintenance,
}

impl Form {
    /// The form of the reply to a CLUSTER, SENTINEL, ROLE or INFO request.
    pub fn of(request: &Request) -> Option<Self> {
        let lower = |at| request.arg(at).unwrap_or_default().to_ascii_lowercase();
        Some(match (lower(0).as_slice(), lower(1).as_slice()) {
            (b"role", _) => Self::Role,
            (b"info", _) => Self::Info,
            (b"cluster", b"slots") => Self::Slots,
            (b"cluster", b"shards") => Self::Shards,
            (b"cluster", b"nodes" | b"replicas" | b"slaves") => Self::Nodes,
            (b"sentinel", b"get-master-addr-by-name" | b"get-primary-addr-by-name") => Self::Pair,
            (
                b"sentinel",
                b"master" | b"masters" | b"primary" | b"primaries" | b"replicas" | b"slaves" | b"sentinels",
            ) => Self::Instances,
            _ => return None,
        })
    }

    pub fn is_redirect(reply: &[u8]) -> bool {
        ["-MOVED ", "-ASK ", "-REDIRECT "].iter().any(|code| reply.starts_with(code.as_bytes()))
    }
}

/// Which sides speak TLS. CLUSTER SHARDS names a node's ports by that.
#[derive(Clone, Copy, Default)]
pub struct Tls {
    pub upstream: bool,
    pub listener: bool,
}

/// A whole reply that names at least one node.
#[derive(Debug)]
pub struct Announcement {
    pub form: Form,
    reply: Bytes,
    value: Value,
}

impl Announcement {
    pub fn new(form: Form, reply: Bytes) -> Option<Self> {
        let announcement = Self { form, value: Value::parse(&reply)?, reply };
        (form == Form::Maintenance || !announcement.addresses("", Tls::default()).is_empty()).then_some(announcement)
    }

    /// What to send in place of a notice of maintenance, which would lead the client past keepwarm.
    ///
    /// `MOVING id seconds endpoint` loses its endpoint, which tells the client to reconnect to the address that it
    /// has. `SMIGRATED` is dropped, and the client learns of the new slots from redirects.
    pub fn without_endpoints(&self) -> Option<Vec<u8>> {
        match (self.form, self.value.items()) {
            (Form::Maintenance, [name, _, _, endpoint, ..]) if name.text() == Some("MOVING") => {
                Some([&self.reply[..endpoint.span.start], b"_\r\n", &self.reply[endpoint.span.end..]].concat())
            }
            (Form::Maintenance, [name, ..]) if name.text() == Some("MOVING") => Some(self.reply.to_vec()),
            (Form::Maintenance, _) => Some(Vec::new()),
            _ => None,
        }
    }

    /// Whether it takes the place of all that a client knew: a whole cluster, or a Sentinel's primary.
    pub fn names_all(&self) -> bool {
        match self.form {
            Form::Slots | Form::Shards | Form::Pair => true,
            // CLUSTER REPLICAS lists no primary.
            Form::Nodes => memchr::memmem::find(self.reply(), b"master").is_some(),
            _ => false,
        }
    }

    pub fn reply(&self) -> &Bytes {
        &self.reply
    }

    /// The addresses named. One without a host is on `own_host`, that of the node that replied.
    pub fn addresses(&self, own_host: &str, tls: Tls) -> Vec<HostPort> {
        let mut addresses = Vec::new();
        self.rewrite(own_host, tls, |address| {
            addresses.push(address.clone());
            None
        });
        addresses.sort();
        addresses.dedup();
        addresses
    }

    /// The id, address and flags of each node that is described. SLOTS and SHARDS give no flags.
    pub fn members(&self, own_host: &str, tls: Tls) -> Vec<(String, HostPort, String)> {
        let mut unchanged = |address: &HostPort| Some(address.clone());
        let mut editor = Editor::new(own_host, tls, &mut unchanged);
        editor.edit(self.form, &self.value);
        editor.members
    }

    /// The reply with each address that `route` knows replaced.
    pub fn rewrite(&self, own_host: &str, tls: Tls, mut route: impl FnMut(&HostPort) -> Option<HostPort>) -> Vec<u8> {
        let mut editor = Editor::new(own_host, tls, &mut route);
        editor.edit(self.form, &self.value);
        editor.edits.sort_by_key(|(span, _)| span.start);
        let (mut out, mut at) = (Vec::with_capacity(self.reply.len()), 0);
        for (span, replacement) in editor.edits {
            out.extend(self.reply[at..span.start].iter().chain(replacement.as_bytes()));
            at = span.end;
        }
        out.extend(&self.reply[at..]);
        out
    }
}

struct Editor<'a> {
    own_host: &'a str,
    tls: Tls,
    route: &'a mut dyn FnMut(&HostPort) -> Option<HostPort>,
    edits: Vec<(Range<usize>, String)>,
    /// The id, new address and flags of each node that was edited.
    members: Vec<(String, HostPort, String)>,
}

impl<'a> Editor<'a> {
    fn new(own_host: &'a str, tls: Tls, route: &'a mut dyn FnMut(&HostPort) -> Option<HostPort>) -> Self {
        Self { own_host, tls, route, edits: Vec::new(), members: Vec::new() }
    }

    fn note_member(&mut self, id: Option<&str>, address: &HostPort, flags: &str) {
        self.members.extend(id.map(|id| (id.to_owned(), address.clone(), flags.to_owned())));
    }

    fn edit(&mut self, form: Form, reply: &Value) {
        match (form, reply.items()) {
            (Form::Redirect, _) => self.edit_text(reply, Self::redirect),
            _ if reply.error().is_some() => {}
            (Form::Slots, ranges) => ranges.iter().for_each(|range| self.slot_range(range)),
            (Form::Shards, shards) => shards.iter().for_each(|shard| self.shard(shard)),
            (Form::Nodes, []) => self.edit_text(reply, Self::node_lines),
            (Form::Nodes, lines) => lines.iter().for_each(|line| self.edit_text(line, Self::node_lines)),
            (Form::Role, _) => self.role(reply),
            (Form::Info, _) => self.edit_text(reply, Self::info),
            (Form::Pair, [host, port]) => drop(self.pair(host, port)),
            (Form::Instances, [first, ..]) if first.items().is_empty() => self.instance(reply),
            (Form::Instances, instances) => instances.iter().for_each(|instance| self.instance(instance)),
            (Form::Event, [.., channel, message]) => match channel.bytes() {
                Some(b"+switch-master") => self.edit_text(message, Self::switch_event),
                Some([b'+' | b'-', ..]) => self.edit_text(message, Self::instance_event),
                _ => {}
            },
            _ => {}
        }
    }

    /// Where to send a client in place of this address. Port 0 marks a node whose address is lost.
    fn route(&mut self, host: &str, port: &str) -> Option<HostPort> {
        let host = if matches!(host, "" | "?") { self.own_host } else { host.trim_matches(['[', ']']) };
        (self.route)(&HostPort { host: host.to_owned(), port: port.parse().ok().filter(|&port| port > 0)? })
    }

    /// Replaces a value, keeping its type.
    fn put(&mut self, value: &Value, text: impl ToString) {
        let text = text.to_string();
        let encoded = match value.kind {
            b'+' | b'-' | b':' => format!("{}{text}\r\n", char::from(value.kind)),
            b'=' => format!("={}\r\n{text}\r\n", text.len()),
            _ => format!("${}\r\n{text}\r\n", text.len()),
        };
        self.edits.push((value.span.clone(), encoded));
    }

    /// Removes one field from a map, or from the flat array that RESP2 sends for one.
    fn remove(&mut self, record: &Value, [name, value]: &[Value; 2]) {
        let items = record.items();
        let len = if record.kind == b'%' { items.len() / 2 - 1 } else { items.len() - 2 };
        self.edits.push((record.span.start..items[0].span.start, format!("{}{len}\r\n", char::from(record.kind))));
        self.edits.push((name.span.start..value.span.end, String::new()));
    }

    fn edit_text(&mut self, value: &Value, edit: fn(&mut Self, &str) -> Option<String>) {
        if let Some(edited) = value.text().and_then(|text| edit(self, text).filter(|edited| edited != text)) {
            self.put(value, edited);
        }
    }
}
