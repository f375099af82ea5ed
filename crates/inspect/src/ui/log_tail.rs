//! Follows a container's log for as long as a page shows it, and keeps only its end.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use kube::Client;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use towline_api::abridge;
use towline_connect::StreamingLink;
use towline_control::lock;

use super::{
    address::PodAddress,
    lookups::{Arrivals, Refusal},
};
use crate::member::{
    logs::{Event, Options, Reader},
    workloads::Subject,
};

pub(super) const MAX_LINES: usize = 500;
const MAX_BYTES: usize = 128 << 10;
const MAX_LINE_CHARS: usize = 4000;
const BUFFERED_LINES: usize = 64;
const MAX_FOLLOWED: usize = 8;
/// A log costs a cluster's link, so it is closed soon after its page.
const CLOSE_AFTER: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(super) struct LogTails {
    hub: Client,
    link: StreamingLink,
    arrivals: Arrivals,
    /// The one that was opened last comes first.
    followed: Mutex<Vec<Followed>>,
}

struct Followed {
    address: PodAddress,
    tail: Arc<Mutex<Tail>>,
    task: AbortOnDropHandle<()>,
}

pub(super) struct Tail {
    pub(super) lines: VecDeque<Line>,
    pub(super) refusal: Option<Refusal>,
    bytes: usize,
    shown: Instant,
}

pub(super) struct Line {
    pub(super) number: u64,
    pub(super) text: String,
    /// It is about the log, and not from it.
    pub(super) is_note: bool,
}

impl LogTails {
    pub(super) fn new(hub: &Client, link: StreamingLink, arrivals: &Arrivals) -> Self {
        Self { hub: hub.clone(), link, arrivals: arrivals.clone(), followed: Mutex::default() }
    }

    pub(super) fn get(&self, address: &PodAddress) -> Arc<Mutex<Tail>> {
        let mut followed = lock(&self.followed);
        followed.retain(|it| !it.task.is_finished());
        if let Some(known) = followed.iter().find(|it| it.address == *address) {
            lock(&known.tail).shown = Instant::now();
            return known.tail.clone();
        }
        let tail = Arc::new(Mutex::new(Tail::new()));
        let follower = Follower {
            hub: self.hub.clone(),
            link: self.link.clone(),
            arrivals: self.arrivals.clone(),
            address: address.clone(),
            tail: tail.clone(),
        };
        let task = AbortOnDropHandle::new(tokio::spawn(follower.run()));
        followed.insert(0, Followed { address: address.clone(), tail: tail.clone(), task });
        followed.truncate(MAX_FOLLOWED);
        tail
    }
}

struct Follower {
    hub: Client,
    link: StreamingLink,
    arrivals: Arrivals,
    address: PodAddress,
    tail: Arc<Mutex<Tail>>,
}

impl Follower {
    async fn run(self) {
        let (events, mut received) = mpsc::channel(BUFFERED_LINES);
        let keep = async {
            while let Some(event) = received.recv().await {
                lock(&self.tail).add(event);
                self.arrivals.add();
            }
        };
        let until_unseen = async {
            while lock(&self.tail).shown.elapsed() < CLOSE_AFTER {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = self.read(&events) => {}
            () = keep => {}
            () = until_unseen => {}
        }
    }

    /// It never returns, so that a log that has ended stays on its page.
    async fn read(&self, events: &mpsc::Sender<Event>) {
        let PodAddress { cluster, key, container, previous } = &self.address;
        let options = &Options {
            follow: !previous,
            previous: *previous,
            tail: Some(MAX_LINES as u64),
            container: Some(container.clone()),
            ..Options::default()
        };
        let subject = &Subject::Pod(key.clone());
        let reader = Reader { hub: &self.hub, link: &self.link, subject, options, events };
        while let Err(error) = reader.read(cluster).await {
            let refusal = Refusal::by_gate(&self.hub, cluster, &error).await;
            lock(&self.tail).refusal = Some(refusal);
            self.arrivals.add();
            sleep(RETRY_AFTER).await;
        }
        std::future::pending().await
    }
}

impl Tail {
    fn new() -> Self {
        Self { lines: VecDeque::new(), refusal: None, bytes: 0, shown: Instant::now() }
    }

    fn add(&mut self, event: Event) {
        // A read that follows a refusal brings the last lines again.
        if self.refusal.take().is_some() {
            self.lines.clear();
            self.bytes = 0;
        }
        let (text, is_note) = match event {
            Event::Line(_, line) => (String::from_utf8_lossy(&line).into_owned(), false),
            Event::Note(_, note) => (format!("The container {note}."), true),
            Event::Failure(_, error) => (format!("The log cannot be read: {error}"), true),
        };
        let text = abridge(text.trim_end_matches('\r'), MAX_LINE_CHARS);
        let number = self.lines.back().map_or(0, |last| last.number + 1);
        self.bytes += text.len();
        self.lines.push_back(Line { number, text, is_note });
        while (self.lines.len() > MAX_LINES || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= oldest.text.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use towline_control::Key;

    use super::*;
    use crate::member::logs::Origin;

    #[test]
    fn only_the_end_of_a_busy_log_is_kept() {
        let pod = Key::global("p");
        let origin = Arc::new(Origin { cluster: "c".into(), pod, container: "web".into() });
        for (length, expected) in [(10, MAX_LINES), (1024, 128), (9000, 32)] {
            let mut tail = Tail::new();
            for _ in 0..600 {
                tail.add(Event::Line(origin.clone(), vec![b'x'; length]));
            }
            assert_eq!((tail.lines.len(), tail.lines.back().unwrap().number), (expected, 599));
        }
    }
}
