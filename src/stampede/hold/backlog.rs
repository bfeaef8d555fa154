//! The replies that one connection keeps back, in order: those that wait for a load, and those behind them.
//!
//! Two groups are *linked* if they are of one batch or read a common key. A repeat moves a read to a later time, so
//! every linked group behind it is repeated with it, in order. Where one of those cannot be, neither can the first.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::HoldContext;
use super::held_group::{HeldGroup, Status};
use super::own_loads::OwnLoads;
use crate::base::clock::Moment;
use crate::base::context::Key;
use crate::connection::WriteReply;
use crate::resp::Splice;
use crate::rules::Event;
use crate::stampede::Miss;

/// What a group is charged beside its bytes. It also keeps their number to a few thousand, since they are scanned.
const GROUP_SIZE: usize = 1 << 10;

/// Consecutive bytes of replies: one group's, or any between groups.
struct Segment {
    bytes: Vec<u8>,
    group: Option<Box<HeldGroup>>,
    reply: Reply,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reply {
    Current,
    /// The group has been repeated. The bytes are used only if the new reply never comes.
    Superseded,
}

impl Segment {
    fn size(&self) -> usize {
        let group = self.group.as_ref().map_or(0, |group| GROUP_SIZE + 3 * group.requests.len());
        size_of::<Self>() + self.bytes.capacity() + group
    }
}

/// The groups that a walk through the backlog has chosen so far.
#[derive(Default)]
struct Links {
    keys: HashSet<u64>,
    /// The groups of a batch are neighbours, so only the last batch can come again.
    batch: Option<Moment>,
}

impl Links {
    fn reach(&self, group: &HeldGroup) -> bool {
        self.batch == Some(group.sent) || group.keys.iter().any(|key| self.keys.contains(key))
    }

    fn add(&mut self, group: &HeldGroup) {
        self.keys.extend(&group.keys);
        self.batch = Some(group.sent);
    }

    /// Chooses the next group if it is to be repeated.
    fn join_repeat(&mut self, group: &HeldGroup) -> bool {
        let is_repeated = group.is_filled() || self.reach(group);
        if is_repeated {
            self.add(group);
        }
        is_repeated
    }
}

#[derive(Default)]
pub struct Backlog {
    /// The server's next bytes belong behind these, and before the `deferred` ones.
    segments: VecDeque<Segment>,
    /// During a repeat: the first superseded segment, and all that is behind it.
    deferred: VecDeque<Segment>,
    size: usize,
    /// The hashes of the keys whose groups a write could still affect, and perhaps of others.
    keys: HashSet<u64>,
    /// The last batch whose client is told of an absence. Its further groups do not wait.
    missed_batch: Option<Moment>,
    own_loads: OwnLoads,
}

impl Backlog {
    /// Whether the server's next bytes could go straight to the client.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.segments.is_empty()
    }

    #[inline]
    pub fn is_repeating(&self) -> bool {
        !self.deferred.is_empty()
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.segments.front().is_some_and(|front| front.group.as_ref().is_none_or(|group| !group.is_waiting()))
    }

    #[inline]
    pub fn wants_repeat(&self) -> bool {
        let front = self.segments.front().and_then(|front| front.group.as_ref());
        front.is_some_and(|group| group.is_filled()) && !self.is_repeating() && self.is_repeat_decided()
    }

    /// Whether no group that a repeat would include still waits. Such a group may yet have to keep its miss.
    fn is_repeat_decided(&self) -> bool {
        let mut links = Links::default();
        let groups = self.segments.iter().filter_map(|segment| segment.group.as_deref());
        groups.filter(|group| links.join_repeat(group)).all(|group| group.is_filled() || !group.is_waiting())
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.size + self.keys.capacity() * size_of::<u64>()
    }

    /// The group whose repeat is being answered.
    pub fn repeated_group(&mut self) -> Option<&mut HeldGroup> {
        self.deferred.front_mut()?.group.as_deref_mut()
    }

    pub fn push(&mut self, bytes: Vec<u8>, group: Option<Box<HeldGroup>>) {
        if !bytes.is_empty() {
            self.keys.extend(group.iter().flat_map(|group| &group.keys));
            let segment = Segment { bytes, group, reply: Reply::Current };
            self.size += segment.size();
            self.segments.push_back(segment);
        }
    }

    /// Takes the group whose repeat has been answered. [`Self::resume`] follows once its reply is in place.
    pub fn take_repeated(&mut self) -> Option<Box<HeldGroup>> {
        let superseded = self.deferred.pop_front()?;
        self.size -= superseded.size();
        superseded.group
    }

    /// Brings back the segments up to the next that is superseded.
    pub fn resume(&mut self) {
        while let Some(segment) = self.deferred.pop_front_if(|segment| segment.reply == Reply::Current) {
            self.segments.push_back(segment);
        }
    }

    /// No more of the repeat will be answered, so its groups keep their first replies.
    pub fn abandon_repeat(&mut self) {
        self.segments.append(&mut self.deferred);
    }

    /// The batch that arrived then has told its client of an absence.
    #[inline]
    pub fn batch_missed(&mut self, sent: Moment) {
        self.missed_batch = Some(sent);
    }

    /// Takes each wait as far as it can go now. Returns when one has to be looked at again.
    pub fn advance(&mut self, cx: &HoldContext) -> Option<Moment> {
        let Self { segments, own_loads, missed_batch, .. } = self;
        let (mut soonest, mut has_new_final) = (None::<Moment>, false);
        let must_pass = groups(segments).any(|group| group.is_waiting()) && own_loads.must_pass(cx.now);
        let mut missed = *missed_batch;
        for group in groups(segments) {
            if group.is_waiting() {
                let is_new = matches!(group.status, Status::New);
                if missed == Some(group.sent) || (must_pass && !is_new && !group.is_filled()) {
                    group.finish(cx, own_loads, Event::Interrupted);
                } else if is_new {
                    group.join(cx);
                    if must_pass {
                        // It joins only so that its flights know of one more loader.
                        group.take_miss(cx, own_loads);
                    }
                }
                group.advance(cx, own_loads);
                has_new_final |= matches!(group.status, Status::Final);
            }
            match &group.status {
                Status::Waiting(wait) => soonest = Some(soonest.map_or(wait.until, |sooner| sooner.min(wait.until))),
                _ if group.tells_of_absence() => missed = Some(group.sent),
                _ => {}
            }
        }
        if has_new_final {
            self.spread_finality(cx);
        }
        soonest.map(|until| self.own_loads.due().filter(|&due| due > cx.now).map_or(until, |due| due.min(until)))
    }

    /// The connection has written a key. The reads of that key before it must not see the write, unless they missed
    /// the key and it is the load that they wait for.
    pub fn written(&mut self, cx: &HoldContext, key: Key, write: &WriteReply) {
        if !self.keys.contains(&key.hash) {
            return;
        }
        let is_load = write.kind.stores() && groups(&mut self.segments).any(|group| group.awaits_own_load(cx, key));
        if !is_load {
            self.keys.remove(&key.hash);
        }
        let mut has_new_final = false;
        for group in groups(&mut self.segments).filter(|group| group.keys.contains(&key.hash) && !group.is_final()) {
            if !(is_load && group.sent != write.sent && group.has_missed(key)) {
                group.finish(cx, &mut self.own_loads, Event::Interrupted);
                has_new_final = true;
            }
        }
        if has_new_final {
            self.spread_finality(cx);
        }
    }

    /// Ends every wait, with the replies that the server has given.
    pub fn finish_all(&mut self, cx: &HoldContext, how: Event) {
        for group in groups(&mut self.segments).chain(groups(&mut self.deferred)) {
            group.finish(cx, &mut self.own_loads, how);
        }
    }

    /// Makes final every group that is linked to a final one behind it.
    fn spread_finality(&mut self, cx: &HoldContext) {
        let mut links = Links::default();
        for group in groups(&mut self.segments).rev() {
            if !group.is_final() && links.reach(group) {
                group.finish(cx, &mut self.own_loads, Event::Interrupted);
            }
            if group.is_final() {
                links.add(group);
            }
        }
    }

    /// Has `send` repeat the filled groups and those linked to them.
    pub fn repeat(&mut self, cx: &HoldContext, mut send: impl FnMut(&HeldGroup)) {
        self.spread_finality(cx);
        if !self.wants_repeat() {
            return;
        }
        let mut links = Links::default();
        for Segment { group, reply, .. } in &mut self.segments {
            if let Some(group) = group.as_deref().filter(|group| links.join_repeat(group)) {
                send(group);
                *reply = Reply::Superseded;
            }
        }
        self.deferred = std::mem::take(&mut self.segments);
    }

    /// Appends the replies at the front that are ready to the output, and their misses to `settled`.
    pub fn release(&mut self, splice: &mut Splice, settled: &mut Vec<Miss>) {
        while self.has_output()
            && let Some(segment) = self.segments.pop_front()
        {
            self.size -= segment.size();
            splice.insert().extend_from_slice(&segment.bytes);
            if let Some(group) = segment.group {
                if group.tells_of_absence() {
                    self.missed_batch = Some(group.sent);
                }
                settled.extend(group.misses);
            }
        }
        if self.is_clear() && !self.is_repeating() {
            self.segments.shrink_to(4);
            self.keys = HashSet::default();
        }
    }
}

fn groups(segments: &mut VecDeque<Segment>) -> impl DoubleEndedIterator<Item = &mut HeldGroup> {
    segments.iter_mut().filter_map(|segment| segment.group.as_deref_mut())
}
