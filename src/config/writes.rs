//! Whether a file is still being written, as far as the system tells. Only Linux does, through inotify.

use std::path::Path;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Written {
    /// Its writer has finished, or nothing is known.
    #[default]
    Closed,
    /// It was written under its own name, and the writer has not closed it.
    StillOpen,
}

#[cfg(target_os = "linux")]
pub use linux::Writes;

#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub struct Writes;

#[cfg(not(target_os = "linux"))]
impl Writes {
    pub fn poll(&mut self, _path: &Path) -> Written {
        Written::Closed
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::PathBuf;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::{Path, Written};

    #[derive(Default)]
    pub struct Writes {
        /// The file, with symbolic links resolved.
        target: PathBuf,
        /// Events in its folder. None if the system's limit on watches is reached.
        events: Option<OwnedFd>,
        written: Written,
    }

    impl Writes {
        pub fn poll(&mut self, path: &Path) -> Written {
            if let Some(target) = path.canonicalize().ok().filter(|target| *target != self.target) {
                *self = Self { events: watch_folder(&target), target, written: Written::Closed };
            }
            let Some(events) = &self.events else { return self.written };
            let name = self.target.file_name().map(OsStrExt::as_bytes);
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(events, &mut buffer);
            while let Ok(event) = reader.next() {
                self.written = match event.events() {
                    // The close may be among the events that were lost.
                    ReadFlags::QUEUE_OVERFLOW => Written::Closed,
                    _ if event.file_name().map(|name| name.to_bytes()) != name => self.written,
                    ReadFlags::MODIFY => Written::StillOpen,
                    ReadFlags::CLOSE_WRITE | ReadFlags::MOVED_TO => Written::Closed,
                    _ => self.written,
                };
            }
            self.written
        }
    }

    fn watch_folder(file: &Path) -> Option<OwnedFd> {
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        let wanted = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO;
        inotify::add_watch(&events, file.parent()?, wanted).ok()?;
        Some(events)
    }
}
