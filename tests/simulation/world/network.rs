//! Connections in memory, which delay and split what they carry, and can be cut.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

/// How a network treats the bytes of each direction.
#[derive(Clone, Copy)]
pub struct Link {
    /// The least and the most delay of a write, in milliseconds.
    pub delay: (u64, u64),
    /// The chance that a read returns only some of what has come.
    pub splits: f64,
    /// Writing waits while so many bytes are on their way.
    pub window: usize,
}

impl Link {
    pub const LOOPBACK: Self = Self { delay: (0, 0), splits: 0.0, window: 4 << 20 };
    pub const LAN: Self = Self { delay: (0, 1), ..Self::LOOPBACK };
    pub const ROUGH: Self = Self { delay: (0, 6), splits: 0.2, window: 2048 };

    /// What a reply may take beyond any wait: four round trips, and the rounding of a few timers.
    pub const fn few_round_trips(self) -> Duration {
        Duration::from_millis(8 * self.delay.1 + 7)
    }

    pub fn connect(self, rng: &mut SmallRng) -> (Socket, Socket) {
        let (there, back) = (Arc::<Mutex<Pipe>>::default(), Arc::<Mutex<Pipe>>::default());
        let mut socket = |from: &Arc<Mutex<Pipe>>, to: &Arc<Mutex<Pipe>>| Socket {
            link: self,
            rng: rand::SeedableRng::from_rng(rng),
            incoming: from.clone(),
            outgoing: to.clone(),
            arrival: Box::pin(sleep(Duration::ZERO)),
        };
        (socket(&back, &there), socket(&there, &back))
    }
}

#[derive(Default)]
struct Pipe {
    /// Each write, and when it arrives.
    writes: VecDeque<(Instant, VecDeque<u8>)>,
    size: usize,
    is_closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Pipe {
    fn close(&mut self) {
        self.is_closed = true;
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }
}

pub struct Socket {
    link: Link,
    rng: SmallRng,
    incoming: Arc<Mutex<Pipe>>,
    outgoing: Arc<Mutex<Pipe>>,
    arrival: Pin<Box<Sleep>>,
}

impl Socket {
    /// A way to close the connection from outside. What is on its way still arrives, as after a process is killed.
    pub fn cutter(&self) -> impl Fn() + Send + use<> {
        let pipes = [Arc::downgrade(&self.incoming), Arc::downgrade(&self.outgoing)];
        move || pipes.iter().filter_map(|pipe| pipe.upgrade()).for_each(|pipe| pipe.lock().close())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.cutter()();
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Self { link, rng, incoming, arrival, .. } = self.get_mut();
        let mut pipe = incoming.lock();
        let Some(&(first, _)) = pipe.writes.front() else {
            pipe.reader = Some(cx.waker().clone());
            return if pipe.is_closed { Poll::Ready(Ok(())) } else { Poll::Pending };
        };
        if first > Instant::now() {
            arrival.as_mut().reset(first);
            ready!(arrival.as_mut().poll(cx));
        }
        let mut room =
            if rng.random_bool(link.splits) { rng.random_range(1..40) } else { usize::MAX }.min(buffer.remaining());
        while let Some((_, bytes)) = pipe.writes.front_mut().filter(|(at, _)| room > 0 && *at <= Instant::now()) {
            let size = room.min(bytes.len());
            buffer.put_slice(&bytes.make_contiguous()[..size]);
            bytes.drain(..size);
            pipe.writes.pop_front_if(|(_, bytes)| bytes.is_empty());
            (room, pipe.size) = (room - size, pipe.size - size);
        }
        pipe.writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { link, rng, outgoing, .. } = self.get_mut();
        let mut pipe = outgoing.lock();
        let size = bytes.len().min(link.window - pipe.size);
        if pipe.is_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        } else if size == 0 {
            pipe.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let arrives = Instant::now() + Duration::from_millis(rng.random_range(link.delay.0..=link.delay.1));
        pipe.writes.push_back((arrives, bytes[..size].to_vec().into()));
        pipe.size += size;
        pipe.reader.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(size))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.outgoing.lock().close();
        Poll::Ready(Ok(()))
    }
}
