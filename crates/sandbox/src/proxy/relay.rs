//! Carries a tunnel's bytes, counts them, and can hold each back for a time.

use std::{
    io,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    sync::mpsc,
    time::{Instant, sleep_until},
};
use towline_control::lock;

const CHUNK_BYTES: usize = 16 * 1024;
const CHUNKS_UNDER_WAY: usize = 64;

#[derive(Default)]
pub(super) struct Line {
    pub(super) bytes: AtomicU64,
    /// In each direction.
    pub(super) delay: Mutex<Duration>,
}

impl Line {
    pub(super) async fn relay(
        &self,
        client: impl AsyncRead + AsyncWrite,
        server: impl AsyncRead + AsyncWrite,
    ) -> io::Result<()> {
        let ((from_client, to_client), (from_server, to_server)) = (split(client), split(server));
        tokio::try_join!(self.carry(from_client, to_server), self.carry(from_server, to_client))
            .map(drop)
    }

    async fn carry(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (sender, mut receiver) = mpsc::channel(CHUNKS_UNDER_WAY);
        let read = async move {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                let length = from.read_buf(&mut chunk).await?;
                self.bytes.fetch_add(length as u64, Relaxed);
                let due = Instant::now() + *lock(&self.delay);
                if length == 0 || sender.send((due, chunk)).await.is_err() {
                    return Ok(());
                }
            }
        };
        let write = async {
            while let Some((due, chunk)) = receiver.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                to.write_all(&chunk).await?;
                to.flush().await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }
}
