//! The first stream of each tunnel, on which both ends show that they are alive.
//!
//! HTTP/2's pings would not do. A ping waits behind its sender's own upload, and the other end, which
//! hears plenty, has no reason to say anything. So each end sends a byte at fixed times.
//!
//! The agent also says here that it has a newer tunnel. Unlike GOAWAY, that refuses no request that
//! is already on its way.

use http::HeaderName;
use hyper::body::Incoming;
use tokio::time::sleep;
use towline_connect::PING_AFTER;

use crate::body_channel::{BodyWriter, next_chunk};

/// Marks the request that opens the stream.
pub(crate) const FIELD: HeaderName = HeaderName::from_static("towline-keepalive");
const ALIVE: &[u8] = b".";
const REPLACED: &[u8] = b"R";

/// Returns when the stream has ended.
pub(crate) async fn send_forever(writer: &BodyWriter) {
    loop {
        sleep(PING_AFTER).await;
        if writer.write(ALIVE).await.is_err() {
            return;
        }
    }
}

/// Asks the hub to start nothing more on this tunnel, and to close it after its last stream.
pub(crate) async fn send_replaced(writer: &BodyWriter) {
    let _ = writer.write(REPLACED).await;
}

/// Returns when the stream has ended.
pub(crate) async fn receive(mut body: Incoming, on_replaced: impl Fn()) {
    while let Ok(Some(chunk)) = next_chunk(&mut body).await {
        if chunk.iter().any(|byte| REPLACED.contains(byte)) {
            on_replaced();
        }
    }
}
