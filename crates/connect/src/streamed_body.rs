//! A request's or response's body that is passed on as it arrives.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::body::Body;
use tower::BoxError;

/// Its default is empty.
pub type StreamedBody = UnsyncBoxBody<Bytes, io::Error>;

pub fn streamed<B>(body: B) -> StreamedBody
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    body.map_err(io::Error::other).boxed_unsync()
}
