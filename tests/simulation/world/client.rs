//! One connection of an application.

use std::collections::VecDeque;
use std::io::Write;
use std::rc::Rc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::Reply;
use super::network::Socket;

/// Commands that are sent together, and who waits for their replies.
struct Call {
    bytes: Vec<u8>,
    commands: usize,
    caller: oneshot::Sender<Vec<Reply>>,
}

/// Any number of callers can have commands on their way, and are answered in order.
#[derive(Clone)]
pub struct Client {
    calls: mpsc::UnboundedSender<Call>,
    cut: Rc<dyn Fn()>,
}

impl Client {
    pub fn over(socket: Socket) -> Self {
        let cut = Rc::new(socket.cutter());
        let (mut reader, mut writer) = tokio::io::split(socket);
        let (calls, mut unsent) = mpsc::unbounded_channel::<Call>();
        let (sent, mut unanswered) = mpsc::unbounded_channel::<Call>();
        spawn_local(async move {
            while let Some(mut call) = unsent.recv().await {
                let bytes = std::mem::take(&mut call.bytes);
                if sent.send(call).is_err() || writer.write_all(&bytes).await.is_err() {
                    break;
                }
            }
            let _closed = writer.shutdown().await;
        });
        spawn_local(async move {
            let mut input = Vec::with_capacity(4096);
            let mut replies = VecDeque::new();
            while let Some(call) = unanswered.recv().await {
                while replies.len() < call.commands {
                    if reader.read_buf(&mut input).await.unwrap_or(0) == 0 {
                        return;
                    }
                    let mut rest = input.as_slice();
                    replies.extend(std::iter::from_fn(|| Reply::take(&mut rest)));
                    input.drain(..input.len() - rest.len());
                }
                let _gone = call.caller.send(replies.drain(..call.commands).collect());
            }
        });
        Self { calls, cut }
    }

    /// Sends commands in one write: `;` separates them, and spaces their arguments. It gives `None` if the
    /// connection closes first.
    pub fn send(&self, commands: &str) -> impl Future<Output = Option<Vec<Reply>>> + use<> {
        let (caller, replies) = oneshot::channel();
        let mut call = Call { bytes: Vec::with_capacity(2 * commands.len() + 16), commands: 0, caller };
        for command in commands.split_terminator(';') {
            write!(call.bytes, "*{}\r\n", command.split_ascii_whitespace().count()).unwrap();
            for arg in command.split_ascii_whitespace() {
                write!(call.bytes, "${}\r\n{arg}\r\n", arg.len()).unwrap();
            }
            call.commands += 1;
        }
        let _closed = self.calls.send(call);
        async { replies.await.ok() }
    }

    /// The last of the replies, on a connection that has to stay open.
    pub async fn ask(&self, commands: &str) -> Reply {
        self.send(commands).await.expect("the connection stays open").pop().unwrap()
    }

    /// Closes the connection without waiting for the replies that it is owed.
    pub fn hang_up(&self) {
        (self.cut)();
    }
}
