//! A body that one task writes while another sends it.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures::stream;
use http::Method;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame};
use tokio::sync::mpsc;
use towline_connect::{StreamedBody, streamed};

use crate::headers;

/// If it is dropped before [`Self::finish`], the body fails, so that no part passes for the whole.
pub(crate) struct BodyWriter {
    sender: mpsc::Sender<Bytes>,
    is_finished: Arc<AtomicBool>,
}

/// One side of a transfer has gone.
pub(crate) struct Broken;

/// It holds one chunk, so a reader that stops soon stops the writer.
pub(crate) fn channel() -> (BodyWriter, StreamedBody) {
    let (sender, mut receiver) = mpsc::channel(1);
    let is_finished = Arc::<AtomicBool>::default();
    let writer = BodyWriter { sender, is_finished: is_finished.clone() };
    let frames = stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|chunk| match chunk {
            Some(chunk) => Some(Ok(Frame::data(chunk))),
            None if is_finished.load(Relaxed) => None,
            None => Some(Err(io::Error::other("the stream was cut off"))),
        })
    });
    (writer, streamed(StreamBody::new(frames)))
}

impl BodyWriter {
    pub(crate) async fn write(&self, chunk: impl Into<Bytes>) -> Result<(), Broken> {
        self.sender.send(chunk.into()).await.map_err(|_| Broken)
    }

    pub(crate) async fn until_reader_leaves(&self) {
        self.sender.closed().await;
    }

    pub(crate) fn finish(self) {
        self.is_finished.store(true, Relaxed);
    }

    /// Passes on all of `source` but its trailers, and adds its size to `bytes` as it goes.
    pub(crate) async fn copy_from(
        self,
        mut source: impl Body<Data = Bytes> + Unpin,
        bytes: &mut u64,
    ) -> Result<(), Broken> {
        loop {
            let chunk = tokio::select! {
                chunk = next_chunk(&mut source) => chunk?,
                () = self.until_reader_leaves() => return Err(Broken),
            };
            let Some(chunk) = chunk else {
                self.finish();
                return Ok(());
            };
            *bytes += chunk.len() as u64;
            self.write(chunk).await?;
        }
    }
}

/// Returns `None` at the body's end.
pub(crate) async fn next_chunk(
    body: &mut (impl Body<Data = Bytes> + Unpin),
) -> Result<Option<Bytes>, Broken> {
    let Some(frame) = body.frame().await else { return Ok(None) };
    Ok(frame.map_err(|_| Broken)?.into_data().ok())
}

/// Trailers are headers that no list has filtered, so they are left out.
pub(crate) fn request_body(method: &Method, body: StreamedBody) -> StreamedBody {
    if body.is_end_stream() || !headers::has_body(method) {
        return StreamedBody::default();
    }
    body.map_frame(|frame| Frame::data(frame.into_data().unwrap_or_default())).boxed_unsync()
}
