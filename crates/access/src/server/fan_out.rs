//! Asks many clusters at once, as one caller, and hands over their answers in order.

use std::{collections::VecDeque, io::Read, sync::Arc, time::Duration};

use http::{HeaderMap, Method, Response, StatusCode, header};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use towline_connect::{StreamedBody, failure_status};

use super::{
    caller::Caller,
    proxy::{ClusterRequest, Source},
    review::Right,
    state::State,
};
use crate::{
    body_channel::next_chunk,
    refusal::Refusal,
    search::{
        skipped::{Cause, Skip},
        versions::GroupedList,
    },
};

/// How long a cluster may be silent.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);
/// How long an answer that keeps coming may take. A page of pods takes a third of it at 256 kbit/s.
const BODY_LIMIT: Duration = Duration::from_secs(30);
const MAX_STATUS_BYTES: usize = 64 * 1024;

/// What all requests of one search have in common.
#[derive(Clone)]
pub(super) struct FanOutRequest {
    state: Arc<State>,
    caller: Arc<Caller>,
    headers: HeaderMap,
    pub(super) may_reach_all: bool,
}

pub(super) enum Answer {
    /// Its body is unread, so the cluster sends only one window of it.
    Success(Box<Response<StreamedBody>>),
    /// The caller may not reach the cluster, and is not told of it.
    Hidden,
    /// The cluster does not serve the kind, or has gone.
    Nothing,
    Skipped(Skip),
}

pub(super) enum BodyError {
    TooLarge,
    Skipped(Skip),
}

pub(super) struct FanOut {
    asker: FanOutRequest,
    waiting: VecDeque<String>,
    asked: VecDeque<Asked>,
}

struct Asked {
    cluster: String,
    answer: AbortOnDropHandle<Result<Answer, Refusal>>,
}

impl FanOutRequest {
    pub(super) async fn new(
        state: &Arc<State>,
        caller: Caller,
        headers: HeaderMap,
    ) -> Result<Self, Refusal> {
        let may_reach_all = Right::reach("get", "").is_held(&state.client, &caller).await?;
        Ok(Self { state: state.clone(), caller: caller.into(), headers, may_reach_all })
    }

    /// It fails only if the hub cannot tell whether the caller may reach the cluster.
    pub(super) async fn ask(self, cluster: String, target: String) -> Result<Answer, Refusal> {
        let right = Right::reach("get", &cluster);
        if !self.may_reach_all && !right.is_held(&self.state.client, &self.caller).await? {
            return Ok(Answer::Hidden);
        }
        let answer = self.get(&cluster, &target).await;
        let (Answer::Nothing, Some(list)) = (&answer, GroupedList::parse(&target)) else {
            return Ok(answer);
        };
        let looked = timeout(BODY_LIMIT, self.look_in_other_versions(&cluster, &list)).await;
        Ok(looked.unwrap_or_else(|_| Answer::Skipped(Cause::TimedOut.with(""))))
    }

    /// A cluster that has the kind in another version must not count as empty.
    async fn look_in_other_versions(&self, cluster: &str, list: &GroupedList<'_>) -> Answer {
        let document = match self.get(cluster, &list.group_path()).await {
            Answer::Success(response) => read_body(*response, MAX_STATUS_BYTES).await,
            other => return other,
        };
        for (version, target) in list.in_other_versions(&document.unwrap_or_default()) {
            match self.get(cluster, &target).await {
                Answer::Nothing => {}
                Answer::Success(_) => {
                    let detail = format!("it serves this kind as {version}");
                    return Answer::Skipped(Cause::OtherVersion.with(detail));
                }
                other => return other,
            }
        }
        Answer::Nothing
    }

    async fn get(&self, cluster: &str, target: &str) -> Answer {
        let request = ClusterRequest {
            source: Source::Search,
            caller: self.caller.clone(),
            cluster: cluster.to_owned(),
            method: Method::GET,
            target: target.to_owned(),
            headers: self.headers.clone(),
            body: StreamedBody::default(),
            upgrade: None,
        };
        Answer::Skipped(match timeout(SILENCE_LIMIT, request.send(&self.state)).await {
            Ok(Ok(response)) => return Answer::of(response).await,
            Ok(Err(Refusal::NoSuchCluster(_))) => return Answer::Nothing,
            Ok(Err(Refusal::Denied(_))) => Cause::Denied.with(""),
            Ok(Err(Refusal::NoConsent(_) | Refusal::OtherAgent(_))) => {
                Cause::NoConsent.with("its owner can run there: towline join --access")
            }
            Ok(Err(Refusal::NoTunnel { why, .. })) => Cause::NoTunnel.with(why),
            Ok(Err(refusal)) => Cause::Failed.with(refusal),
            Err(_) => Cause::TimedOut.with(""),
        })
    }
}

impl Answer {
    async fn of(response: Response<StreamedBody>) -> Self {
        let code = response.status();
        let cause = match code {
            StatusCode::OK => return Self::Success(response.into()),
            StatusCode::NOT_FOUND => return Self::Nothing,
            StatusCode::FORBIDDEN => Cause::Refused,
            _ => Cause::Failed,
        };
        let body = read_body(response, MAX_STATUS_BYTES).await.unwrap_or_default();
        Self::Skipped(cause.with(failure_status(code, &body).message))
    }
}

/// `max_bytes` holds for the body both as it is sent and decompressed.
pub(super) async fn read_body(
    response: Response<StreamedBody>,
    max_bytes: usize,
) -> Result<Vec<u8>, BodyError> {
    let (head, mut body) = response.into_parts();
    let timed_out = |_| BodyError::Skipped(Cause::TimedOut.with(""));
    let read = async {
        let mut bytes = Vec::new();
        loop {
            match timeout(SILENCE_LIMIT, next_chunk(&mut body)).await.map_err(timed_out)? {
                Ok(Some(chunk)) if bytes.len() + chunk.len() > max_bytes => {
                    return Err(BodyError::TooLarge);
                }
                Ok(Some(chunk)) => bytes.extend_from_slice(&chunk),
                Ok(None) => return Ok(bytes),
                Err(_) => {
                    return Err(BodyError::Skipped(Cause::Failed.with("its answer was cut off")));
                }
            }
        }
    };
    let bytes = timeout(BODY_LIMIT, read).await.map_err(timed_out)??;
    if head.headers.get(header::CONTENT_ENCODING).is_none_or(|coding| coding != "gzip") {
        return Ok(bytes);
    }
    let mut plain = Vec::new();
    let mut decoder = flate2::read::MultiGzDecoder::new(&*bytes).take(max_bytes as u64 + 1);
    decoder.read_to_end(&mut plain).map_err(|_| BodyError::Skipped(Cause::Nonsense.with("")))?;
    if plain.len() > max_bytes { Err(BodyError::TooLarge) } else { Ok(plain) }
}

impl FanOut {
    pub(super) fn new(asker: &FanOutRequest, clusters: Vec<String>) -> Self {
        Self { asker: asker.clone(), waiting: clusters.into(), asked: VecDeque::new() }
    }

    pub(super) fn has_more(&self) -> bool {
        !self.asked.is_empty() || !self.waiting.is_empty()
    }

    /// Asks further clusters until `at_once` are under way, and waits for the first of them.
    pub(super) async fn next(
        &mut self,
        at_once: usize,
        target: impl Fn(&str) -> String,
    ) -> Result<Option<(String, Answer)>, Refusal> {
        while self.asked.len() < at_once
            && let Some(cluster) = self.waiting.pop_front()
        {
            // Each has a task, so that it goes on while an earlier answer is read.
            let task = tokio::spawn(self.asker.clone().ask(cluster.clone(), target(&cluster)));
            self.asked.push_back(Asked { cluster, answer: AbortOnDropHandle::new(task) });
        }
        let Some(Asked { cluster, answer }) = self.asked.pop_front() else { return Ok(None) };
        let answer =
            answer.await.unwrap_or_else(|error| Ok(Answer::Skipped(Cause::Failed.with(error))));
        Ok(Some((cluster, answer?)))
    }
}
