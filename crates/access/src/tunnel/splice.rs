//! Joins an upgraded connection to a stream of a tunnel. The bytes are not read, so SPDY and
//! WebSocket need no parser.

use std::time::Duration;

use futures::StreamExt;
use hyper::body::Incoming;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    time::sleep,
};
use tokio_util::io::ReaderStream;

use crate::body_channel::{BodyWriter, next_chunk};

const CHUNK_BYTES: usize = 16 * 1024;
/// How long the other end gets to finish, after this end's connection has closed.
const CLOSE_WITHIN: Duration = Duration::from_secs(60);

/// Runs until the other end has finished, so that the last bytes in either direction arrive. It
/// adds those that it writes to the socket to `bytes`.
pub(crate) async fn splice(
    socket: impl AsyncRead + AsyncWrite,
    mut incoming: Incoming,
    outgoing: BodyWriter,
    bytes: &mut u64,
) {
    let (reader, mut writer) = tokio::io::split(socket);
    let send = async {
        let mut chunks = ReaderStream::with_capacity(reader, CHUNK_BYTES);
        while let Some(Ok(chunk)) = chunks.next().await {
            if outgoing.write(chunk).await.is_err() {
                break;
            }
        }
        outgoing.finish();
        sleep(CLOSE_WITHIN).await;
    };
    let receive = async {
        let mut is_open = true;
        while let Ok(Some(chunk)) = next_chunk(&mut incoming).await {
            *bytes += chunk.len() as u64;
            // What the socket said before it closed may still be on its way to the other end.
            is_open =
                is_open && writer.write_all(&chunk).await.is_ok() && writer.flush().await.is_ok();
        }
        let _ = writer.shutdown().await;
    };
    tokio::select! {
        () = send => {}
        () = receive => {}
    }
}
