//! Reads the logs of an application's pods on one cluster.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::Client;
use tokio::{sync::mpsc, time::sleep};
use towline_connect::{RequestError, StreamingLink};
use towline_control::{Backoff, Cache, Key};

pub use super::log_stream::{Event, Options, Origin};
use super::{
    containers::{Container, Pod},
    log_stream::LogStream,
    through_hub,
    workloads::{PodSelector, Subject, list_pods, pod_objects, selectors},
};

const QUIET_FAILURES: usize = 5;
const PAUSE_BETWEEN_STREAMS: Duration = Duration::from_secs(1);

/// What all clusters of one command share.
pub struct Reader<'a> {
    pub hub: &'a Client,
    pub link: &'a StreamingLink,
    pub subject: &'a Subject,
    pub options: &'a Options,
    pub events: &'a mpsc::Sender<Event>,
}

/// What there was to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Found {
    NotSentThere,
    NoWorkload,
    NoPod,
    NoContainer,
    Pods,
}

impl Reader<'_> {
    /// When it follows, it returns only if there is nothing to follow or the cluster refuses.
    pub async fn read(&self, cluster: &str) -> Result<Found, RequestError> {
        let Some(workloads) = self.subject.workloads_on(self.hub, cluster).await? else {
            return Ok(Found::NotSentThere);
        };
        let client = through_hub(self.hub, cluster);
        let selectors = selectors(&client, &workloads).await?;
        if selectors.is_empty() {
            return Ok(Found::NoWorkload);
        }
        let pods: Vec<_> = list_pods(&client, &selectors).await?.iter().map(Pod::read).collect();
        let wanted = containers(&pods, self.options);
        if wanted.is_empty() && !pods.is_empty() {
            return Ok(Found::NoContainer);
        }
        for &(pod, container) in &wanted {
            if !container.has_log && !self.options.previous {
                let text = format!("has not started: {}", container.waits_for);
                self.stream(cluster, pod, container).note(text).await;
            }
        }
        if self.options.follow {
            return Err(self.follow(cluster, &client, &selectors, &pods).await);
        }
        for (pod, container) in wanted {
            let mut stream = self.stream(cluster, pod, container);
            let has_log =
                if self.options.previous { container.has_previous_log } else { container.has_log };
            if has_log && let Err(error) = stream.read().await {
                if is_refusal(&error) {
                    return Err(error);
                }
                stream.fail(error).await;
            }
        }
        Ok(if pods.is_empty() { Found::NoPod } else { Found::Pods })
    }

    fn stream(&self, cluster: &str, pod: &Pod, container: &Container) -> LogStream<'_> {
        let origin = Origin {
            cluster: cluster.into(),
            pod: pod.key.clone(),
            container: container.name.clone(),
        };
        LogStream::new(self.link, origin, self.options.clone(), self.events)
    }

    /// Also follows the pods that appear later, from their first line.
    async fn follow(
        &self,
        cluster: &str,
        client: &Client,
        selectors: &[PodSelector],
        first_pods: &[Pod],
    ) -> RequestError {
        let (appeared, mut arrivals) = mpsc::unbounded_channel();
        let mut caches = Vec::new();
        for (index, selector) in selectors.iter().cloned().enumerate() {
            let cache = Cache::start(pod_objects(client), selector.scope.clone(), |pod| {
                Some(Pod::read(&pod))
            });
            let appeared = appeared.clone();
            cache.on_change(move |_, old, new| {
                let is_new = |pod: &&Pod| old.is_none_or(|old| old.uid != pod.uid);
                if let Some(pod) = new.filter(is_new).filter(|pod| selector.takes_pod_of(&pod.job))
                {
                    let _ = appeared.send((index, pod.clone()));
                }
            });
            caches.push(cache);
        }
        let mut seen = HashSet::new();
        let mut followers = FuturesUnordered::new();
        loop {
            let (index, pod) = tokio::select! {
                Some(arrival) = arrivals.recv() => arrival,
                Some(ended) = followers.next() => match ended {
                    Ok(()) => continue,
                    Err(refusal) => return refusal,
                },
            };
            let Some(cache) = caches.get(index).filter(|_| seen.insert(pod.uid.clone())) else {
                continue;
            };
            for container in pod.containers.iter().filter(|it| self.options.takes(&it.name)) {
                let mut stream = self.stream(cluster, &pod, container);
                if first_pods.iter().all(|first| first.uid != pod.uid) {
                    stream.start_at_first_line();
                }
                followers.push(follow_container(
                    stream,
                    cache,
                    pod.key.clone(),
                    pod.uid.clone(),
                    container.name.clone(),
                ));
            }
        }
    }
}

/// Reads each run of a container until its pod is gone, and goes on where a broken link left off.
async fn follow_container(
    mut stream: LogStream<'_>,
    pods: &Cache<Pod>,
    key: Key,
    uid: String,
    name: String,
) -> Result<(), RequestError> {
    let mut finished_run = None;
    let mut failures = 0;
    let mut backoff = Backoff::default();
    loop {
        let with_news = pods.until(&key, |pod| {
            let Some(pod) = pod.filter(|pod| pod.uid == uid) else { return Some(None) };
            let container = pod.containers.iter().find(|container| container.name == name)?;
            let has_news = container.has_log
                && (container.is_running || finished_run != Some(container.restarts));
            has_news.then(|| Some(container.clone()))
        });
        let Some(container) = with_news.await else { return Ok(()) };
        match stream.read().await {
            Ok(()) => {
                finished_run = (!container.is_running).then_some(container.restarts);
                backoff = Backoff::default();
                failures = 0;
            }
            Err(error) if error.code() == Some(403) => return Err(error),
            Err(error) => {
                failures += 1;
                // A pod that is being deleted loses its log before the watch says so.
                let may_pass = matches!(error.code(), Some(400 | 404)) && failures < QUIET_FAILURES;
                if !may_pass && backoff.is_news(&error.to_string()) {
                    stream.note_cut(&error).await;
                }
                sleep(backoff.next_wait()).await;
            }
        }
        sleep(PAUSE_BETWEEN_STREAMS).await;
    }
}

/// The same would happen for every other container of the cluster.
fn is_refusal(error: &RequestError) -> bool {
    matches!(error.code(), Some(403 | 502 | 503))
}

fn containers<'a>(pods: &'a [Pod], options: &Options) -> Vec<(&'a Pod, &'a Container)> {
    let all = pods.iter().flat_map(|pod| pod.containers.iter().map(move |it| (pod, it)));
    all.filter(|(_, container)| options.takes(&container.name)).collect()
}
