//! Requests whose replies prove that they reached the client that asked.

use std::io::{self, ErrorKind};

use super::{Client, Reply};

/// One round of mixed requests, whose replies must carry `token`. An error reply ends it as a closed connection does.
pub fn round(client: &mut Client, owner: usize, token: u64) -> io::Result<()> {
    let key = format!("k:{owner}:{}", token % 8);
    let commands =
        format!("SET {key} {token} PX 5000; GET {key}; ECHO {token}; MULTI; MGET {key} none; EXEC; GET {key}");
    let replies: Vec<_> = client.try_all(&commands)?.iter().map(Reply::to_string).collect();
    if replies.iter().any(|reply| reply.starts_with('-')) {
        return Err(ErrorKind::ConnectionAborted.into());
    }
    assert_eq!(replies.join(" "), format!("OK {token} {token} OK QUEUED [[{token} nil]] {token}"));
    for _ in 0..3 {
        let read = client.try_all(&format!("GET {key}"))?.remove(0);
        assert!(matches!(read, Reply::Error(_) | Reply::Null) || read.int() as u64 == token, "{read} is not {token}");
    }
    Ok(())
}
