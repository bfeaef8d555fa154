//! Whether a server connection could be made as new for another client.
//!
//! Only commands that are known to leave nothing behind that RESET does not undo keep a connection reusable.
//! Whatever is in doubt is closed.

use crate::resp::{Command, Request};

/// What has to be undone before another client gets the connection. Each includes the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cleanup {
    /// Every connection gets a RESET, which also has the server judge anew whether a client needs a login.
    #[default]
    Reset,
    /// RESET keeps the name and version of the client's library.
    LibraryInfo,
    Impossible,
}

impl Cleanup {
    /// Takes account of one more request. The match names every kind of command, so a new kind has to be judged.
    #[inline]
    pub fn note(&mut self, command: Command, request: &Request) {
        let needed = match command {
            Command::Read(_)
            | Command::TtlWrite(_)
            | Command::Write(_)
            | Command::Remove(_)
            | Command::Counter
            | Command::Script
            | Command::LoadScript
            | Command::Harmless
            | Command::Keyless
            | Command::SwapDb
            | Command::Select
            | Command::Auth
            | Command::Reset
            | Command::Asking
            | Command::Multi
            | Command::Exec
            | Command::Discard
            | Command::Watch
            | Command::Unwatch
            | Command::Unsubscribe(_)
            | Command::Announce => Self::Reset,
            // The session notes whether the server accepted it.
            Command::ClientSetting => Self::Reset,
            Command::Client if request.arg_is(1, "setinfo") => Self::LibraryInfo,
            Command::Client if request.arg_is(1, "setname") || request.arg_is(1, "getname") => Self::Reset,
            // HELLO and CLIENT ID, INFO and LIST tell a client its id. Whoever it passes that to can redirect
            // invalidations to the connection, unblock it or kill it, and RESET does not change the id.
            Command::Hello | Command::Client => Self::Impossible,
            Command::Quit | Command::ReadMode | Command::Subscribe(_) | Command::Unpaired | Command::Unknown => {
                Self::Impossible
            }
        };
        *self = needed.max(*self);
    }
}
