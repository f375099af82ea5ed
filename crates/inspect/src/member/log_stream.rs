//! The log of one container, which can be taken up again where it broke off.

use std::{sync::Arc, time::Duration};

use http::Request;
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt},
    sync::mpsc,
    time::Instant,
};
use tokio_util::io::StreamReader;
use towline_api::{access::proxy_path, names::is_dns_subdomain};
use towline_connect::{RequestError, StreamedBody, StreamingLink, failure_status};
use towline_control::Key;

/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_STATUS_BYTES: usize = 64 * 1024;

#[derive(Clone, Default)]
pub struct Options {
    pub follow: bool,
    /// The log of each container's run before its last restart.
    pub previous: bool,
    pub tail: Option<u64>,
    pub since: Option<Duration>,
    /// Only the containers of this name.
    pub container: Option<String>,
    pub timestamps: bool,
}

impl Options {
    pub(super) fn takes(&self, container: &str) -> bool {
        self.container.as_deref().is_none_or(|wanted| wanted == container)
    }

    /// For a log that was first opened `elapsed` ago, and has had no line yet. The same options
    /// would now leave out what was written meanwhile.
    fn resumed(&self, elapsed: Duration) -> Self {
        let before_opening = if self.tail == Some(0) { Some(Duration::ZERO) } else { self.since };
        // A kubelet takes only whole seconds.
        let since = before_opening.map(|age| age.saturating_add(elapsed + Duration::from_secs(1)));
        Self { tail: None, since, ..self.clone() }
    }
}

#[derive(Debug)]
pub struct Origin {
    pub cluster: String,
    pub pod: Key,
    pub container: String,
}

pub enum Event {
    /// It has no line break, and may be any bytes.
    Line(Arc<Origin>, Vec<u8>),
    /// The words follow the container's name.
    Note(Arc<Origin>, String),
    /// The container's log is missing, or not whole.
    Failure(Arc<Origin>, RequestError),
}

pub(super) struct LogStream<'a> {
    link: &'a StreamingLink,
    origin: Arc<Origin>,
    options: Options,
    events: &'a mpsc::Sender<Event>,
    /// The time of the newest line so far, by the cluster's clock.
    newest: Option<Timestamp>,
    first_opened: Option<Instant>,
    is_cut_off: bool,
}

impl<'a> LogStream<'a> {
    pub(super) fn new(
        link: &'a StreamingLink,
        origin: Origin,
        options: Options,
        events: &'a mpsc::Sender<Event>,
    ) -> Self {
        Self {
            link,
            origin: origin.into(),
            options,
            events,
            newest: None,
            first_opened: None,
            is_cut_off: false,
        }
    }

    pub(super) fn start_at_first_line(&mut self) {
        self.options.tail = None;
        self.options.since = None;
    }

    pub(super) async fn note(&self, text: String) {
        let _ = self.events.send(Event::Note(self.origin.clone(), text)).await;
    }

    /// A stream that merely breaks off does not show which hop has failed. The next attempt does.
    pub(super) async fn note_cut(&mut self, error: &RequestError) {
        let cause = if self.is_cut_off || error.code().is_some() {
            format!(": {error}")
        } else {
            String::new()
        };
        self.is_cut_off = true;
        self.note(format!("is cut off, and will be followed again{cause}")).await;
    }

    pub(super) async fn fail(&self, error: RequestError) {
        let _ = self.events.send(Event::Failure(self.origin.clone(), error)).await;
    }

    /// Passes on each line that an earlier call has not.
    pub(super) async fn read(&mut self) -> Result<(), RequestError> {
        let mut lines = StreamReader::new(self.open().await?.into_data_stream());
        self.first_opened.get_or_insert_with(Instant::now);
        if std::mem::take(&mut self.is_cut_off) {
            self.note("is followed again".into()).await;
        }
        // A kubelet takes only whole seconds, so it sends some lines again.
        let mut known_until = self.newest;
        loop {
            let mut line = Vec::new();
            if (&mut lines).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? == 0 {
                return Ok(());
            }
            let (time, text) = split_time(&line);
            if known_until.is_some() && time <= known_until {
                continue;
            }
            known_until = None;
            self.newest = self.newest.max(time);
            let whole = line.strip_suffix(b"\n").unwrap_or(&line);
            let shown = if self.options.timestamps { whole } else { text };
            let _ = self.events.send(Event::Line(self.origin.clone(), shown.to_vec())).await;
        }
    }

    async fn open(&self) -> Result<StreamedBody, RequestError> {
        let Origin { cluster, pod, .. } = &*self.origin;
        // The names come from the cluster, and go into a path on the hub.
        if !is_dns_subdomain(&pod.namespace) || !is_dns_subdomain(&pod.name) {
            return Err(RequestError::Other("its pod has no valid name".into()));
        }
        let path = format!(
            "{}/api/v1/namespaces/{}/pods/{}/log",
            proxy_path(cluster),
            pod.namespace,
            pod.name
        );
        let request =
            Request::get(format!("{path}?{}", self.query())).body(StreamedBody::default());
        let response = self.link.send(request.map_err(kube::Error::HttpError)?).await?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let text =
            Limited::new(body, MAX_STATUS_BYTES).collect().await.unwrap_or_default().to_bytes();
        Err(RequestError::Status(failure_status(head.status, &text).into()))
    }

    fn query(&self) -> String {
        let resumed = self.first_opened.map(|time| self.options.resumed(time.elapsed()));
        let Options { follow, previous, tail, since, .. } =
            resumed.as_ref().unwrap_or(&self.options);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("container", &self.origin.container).append_pair("timestamps", "true");
        query
            .append_pair("follow", &follow.to_string())
            .append_pair("previous", &previous.to_string());
        if let Some(newest) = self.newest {
            return query.append_pair("sinceTime", &format!("{newest:.0}")).finish();
        }
        query.extend_pairs(tail.map(|lines| ("tailLines", lines.to_string())));
        query.extend_pairs(since.map(|age| ("sinceSeconds", age.as_secs().to_string())));
        query.finish()
    }
}

/// Takes off the time that the kubelet has put before a line, and the line break.
fn split_time(line: &[u8]) -> (Option<Timestamp>, &[u8]) {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let mut parts = line.splitn(2, |byte| *byte == b' ');
    let time = parts.next().and_then(|first| str::from_utf8(first).ok()?.parse().ok());
    match time {
        Some(time) => (Some(time), parts.next().unwrap_or_default()),
        None => (None, line),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_log_is_resumed_without_a_gap() {
        let seconds = |count: Option<u64>| count.map(Duration::from_secs);
        for (tail, since, expected) in [
            (Some(0), None, Some(61)),
            (Some(0), Some(600), Some(61)),
            (Some(5), None, None),
            (None, Some(10), Some(71)),
        ] {
            let options = Options { tail, since: seconds(since), ..Options::default() };
            let resumed = options.resumed(Duration::from_secs(60));
            assert_eq!((resumed.tail, resumed.since), (None, seconds(expected)));
        }
    }
}
