//! Which scripts may swap databases. The server does not report a swap to those who track keys.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use foldhash::HashSet;
use parking_lot::RwLock;
use sha1_smol::Sha1;

use crate::resp::Request;

const SWAPDB: &str = "swapdb";

/// Past this many, a swap by a further script shows within a second, like one from another host.
const MAX_SCRIPTS: usize = 1024;

#[derive(Default)]
pub struct SwappingScripts {
    /// The SHA-1, in hexadecimal, of each script whose source mentions SWAPDB.
    digests: RwLock<HashSet<Vec<u8>>>,
    /// Whether a library of functions does. A call does not say which library it belongs to.
    has_library: AtomicBool,
}

impl SwappingScripts {
    /// Takes note of SCRIPT LOAD or FUNCTION LOAD.
    pub fn loaded(&self, request: &Request) {
        let Some(source) = request.long_arg(request.argc - 1).filter(|source| mentions_swap(source)) else { return };
        match request.arg_is(0, "function") {
            true => self.has_library.store(true, SeqCst),
            false => self.remember(source),
        }
    }

    /// Whether this EVAL, EVALSHA or FCALL may swap: by its source, or by a command's name among its arguments.
    pub fn may_swap(&self, request: &Request) -> bool {
        let script = request.long_arg(1).unwrap_or_default();
        let is_swapping_script = if request.arg_is(0, "fcall") {
            self.has_library.load(SeqCst)
        } else if request.arg_is(0, "evalsha") {
            let digests = self.digests.read();
            !digests.is_empty() && digests.contains(&script.to_ascii_lowercase())
        } else if mentions_swap(script) {
            self.remember(script);
            true
        } else {
            false
        };
        is_swapping_script || (3..request.argc).any(|at| request.arg_is(at, SWAPDB))
    }

    fn remember(&self, source: &[u8]) {
        let digest = Sha1::from(source).digest().to_string().into_bytes();
        let mut digests = self.digests.write();
        if digests.len() < MAX_SCRIPTS {
            digests.insert(digest);
        }
    }
}

fn mentions_swap(source: &[u8]) -> bool {
    memchr::memchr2_iter(b's', b'S', source)
        .filter_map(|at| source.get(at..at + SWAPDB.len()))
        .any(|word| word.eq_ignore_ascii_case(SWAPDB.as_bytes()))
}
