//! File descriptors that are kept in reserve, so that a client can be refused when no other is left.
//!
//! Without one, `accept` fails and the client hangs in the listener's backlog.

use std::fs::File;
use std::io;

use parking_lot::Mutex;
use rustix::io::Errno;

/// Another thread may take a descriptor in the moment that it is free, so there are several.
const SPARES: usize = 4;

#[derive(Default)]
pub struct SpareFiles(Mutex<Vec<File>>);

impl SpareFiles {
    /// Tops the reserve up, as far as descriptors are free.
    pub fn refill(&self) {
        let mut files = self.0.lock();
        while files.len() < SPARES
            && let Ok(file) = File::open("/")
        {
            files.push(file);
        }
    }

    /// Frees one descriptor. Returns false if there is none.
    pub fn free_one(&self) -> bool {
        self.0.lock().pop().is_some()
    }
}

pub fn is_out_of_files(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
