//! What the two ends of a tunnel must agree on.

pub(crate) mod keepalive;
pub(crate) mod splice;

use http::{HeaderName, HeaderValue};

use crate::headers;

/// The value of `Upgrade` that opens a tunnel.
pub(crate) const PROTOCOL: HeaderValue = HeaderValue::from_static("towline-tunnel.v1");
/// On a request, it names the protocol that the user asks for. On the answer, it says that the
/// cluster has switched, and that both bodies now carry that protocol's bytes.
pub(crate) const UPGRADE_FIELD: HeaderName = HeaderName::from_static("towline-upgrade");

pub(crate) const MAX_STREAMS: u32 = 1000;
/// A stream whose reader has stopped holds this much.
pub(crate) const STREAM_WINDOW: u32 = 256 * 1024;
/// It covers all streams, so that those that have stopped never hold up the others.
pub(crate) const CONNECTION_WINDOW: u32 = (MAX_STREAMS + 1) * STREAM_WINDOW;
pub(crate) const SEND_BUFFER_BYTES: usize = 128 * 1024;
/// Percent-encoding can triple a name.
pub(crate) const MAX_FIELD_BYTES: u32 = 4 * headers::MAX_BYTES as u32;
