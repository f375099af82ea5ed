//! Tracks when bytes last arrived on a connection, and closes one that has gone silent.
//!
//! Only bytes that arrive count. What we write may sit in the kernel's buffer or in a proxy's, so it
//! proves nothing. An upload shows its progress in the window updates that the server sends back.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::task::AtomicWaker;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    lock,
    stall::{has_risen, unless_stalled},
};

/// This and the limit below together notice a silent tunnel within 14 s.
pub const PING_AFTER: Duration = Duration::from_secs(9);
const PING_ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// When bytes last arrived on one connection.
pub struct Activity {
    last_received_at: Mutex<Instant>,
    received: AtomicU64,
    is_dead: AtomicBool,
    /// Wakes the task that reads and writes the socket, once the connection is declared dead.
    waker: AtomicWaker,
}

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            last_received_at: Mutex::new(Instant::now()),
            received: AtomicU64::new(0),
            is_dead: AtomicBool::new(false),
            waker: AtomicWaker::new(),
        })
    }

    /// Wrap the socket itself, below TLS, so that part of a record counts too.
    pub fn monitor<S>(self: &Arc<Self>, socket: S) -> Monitored<S> {
        Monitored { socket, activity: self.clone() }
    }

    pub(crate) fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed)
    }

    /// Gives up on `work` after a whole `limit` in which nothing arrives.
    pub(crate) async fn unless_silent<F: Future>(
        &self,
        limit: Duration,
        work: F,
    ) -> Option<F::Output> {
        unless_stalled(limit, work, has_risen(|| self.received())).await
    }

    /// Makes the socket fail once a ping has brought nothing. Any byte will do for an answer, since
    /// the ping itself may wait behind a large transfer.
    pub async fn close_when_silent(&self) {
        loop {
            let ping_at = *lock(&self.last_received_at) + PING_AFTER;
            if Instant::now() < ping_at {
                sleep_until(ping_at).await;
                continue;
            }
            // This wait starts now, so a process that was suspended still gets to send its ping.
            let received_before = self.received();
            sleep(PING_ANSWER_LIMIT).await;
            // An answer may be in the socket, unread.
            tokio::task::yield_now().await;
            if self.received() == received_before {
                self.is_dead.store(true, Relaxed);
                self.waker.wake();
                return;
            }
        }
    }

    fn fail_if_dead(&self, context: &Context<'_>) -> io::Result<()> {
        self.waker.register(context.waker());
        if !self.is_dead() {
            return Ok(());
        }
        let seconds = (PING_AFTER + PING_ANSWER_LIMIT).as_secs();
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("it was silent for {seconds} s")))
    }
}

/// A socket that reports to an [`Activity`], and fails once that has declared it dead.
pub struct Monitored<S> {
    socket: S,
    activity: Arc<Activity>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Monitored<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.activity.fail_if_dead(context)?;
        let before = buffer.filled().len();
        let outcome = Pin::new(&mut self.socket).poll_read(context, buffer);
        let count = buffer.filled().len() - before;
        if count > 0 {
            self.activity.received.fetch_add(count as u64, Relaxed);
            *lock(&self.activity.last_received_at) = Instant::now();
        }
        outcome
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Monitored<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.activity.fail_if_dead(context)?;
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.activity.fail_if_dead(context)?;
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_trickle_keeps_a_connection_and_14_s_of_silence_end_it() {
        let (socket, mut server) = duplex(64);
        let activity = Activity::new();
        let mut socket = activity.monitor(socket);
        let started = Instant::now();
        let trickle = async {
            for _ in 0..10 {
                sleep(Duration::from_secs(13)).await;
                server.write_all(b"x").await.unwrap();
            }
        };
        let mut bytes = Vec::new();
        let (read, (), ()) =
            tokio::join!(socket.read_to_end(&mut bytes), trickle, activity.close_when_silent());
        assert_eq!(read.unwrap_err().to_string(), "it was silent for 14 s");
        assert_eq!(started.elapsed().as_secs(), 130 + 14);
    }

    #[tokio::test(start_paused = true)]
    async fn bytes_that_a_buffer_accepts_are_no_sign_of_life() {
        let (socket, _server) = duplex(1 << 20);
        let activity = Activity::new();
        let mut socket = activity.monitor(socket);
        let started = Instant::now();
        let upload = async {
            while socket.write_all(b"x").await.is_ok() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::join!(upload, activity.close_when_silent());
        assert_eq!(started.elapsed().as_secs(), 14);
    }
}
