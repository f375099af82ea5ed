//! `logs`, which prints the logs of an application's pods on one cluster or several.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use towline_api::{access::ALL_CLUSTERS, names};
use towline_connect::Access;
use towline_control::{Backoff, Key};
use towline_inspect::member::{
    gate,
    logs::{Event, Found, Options, Origin, Reader},
    probe,
    workloads::Subject,
};

use super::clusters::{self, Several, explained};
use crate::{
    flags,
    output::{note, one_line},
};

const CLUSTERS_AT_ONCE: usize = 16;
const BUFFERED_LINES: usize = 64;

#[derive(clap::Args)]
#[group(id = "pod-logs")]
#[command(group = clusters::one_or_several())]
pub(crate) struct Args {
    /// The application or ManifestWorkReplicaSet, or `work/NAME` for a ManifestWork
    #[arg(value_name = "APP")]
    subject: String,
    #[command(flatten)]
    namespace: flags::Namespace,
    /// The cluster
    #[arg(long, value_name = "NAME", value_parser = clusters::name)]
    cluster: Option<String>,
    #[command(flatten)]
    several: Several,
    /// Only the containers of this name
    #[arg(long, short, value_name = "NAME")]
    container: Option<String>,
    /// Put its time before each line
    #[arg(long)]
    timestamps: bool,
    /// Keep printing, also for new pods and after a broken link
    #[arg(long, short)]
    follow: bool,
    /// The logs from before each container's last restart
    #[arg(long, short, conflicts_with = "follow")]
    previous: bool,
    /// Only this many of each container's last lines. -1 is all
    #[arg(long, value_name = "LINES", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    tail: Option<i64>,
    /// Only lines that are newer than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = flags::period)]
    since: Option<Duration>,
}

/// What the printer has seen.
#[derive(Default)]
struct Printed {
    has_lines: bool,
    has_failures: bool,
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<ExitCode> {
        let hub = &access.link().client();
        let subject = &self.subject(access, hub).await?;
        let clusters = match &self.cluster {
            Some(cluster) => {
                explained(hub, cluster, probe(hub, cluster).await).await?;
                vec![cluster.clone()]
            }
            None => self.several.names(hub).await?,
        };
        let tail = self.tail.and_then(|lines| lines.try_into().ok());
        let options = &Options {
            follow: self.follow,
            previous: self.previous,
            tail,
            since: self.since,
            container: self.container.clone(),
            timestamps: self.timestamps,
        };
        let (events, received) = mpsc::channel(BUFFERED_LINES);
        let at_once = if self.follow { clusters.len() } else { CLUSTERS_AT_ONCE };
        let read_all = async {
            // The printer ends once this sender is gone.
            let events = events;
            let reader =
                Reader { hub, link: &access.streaming_link(), subject, options, events: &events };
            let outcomes = stream::iter(&clusters).map(|cluster| read(&reader, cluster));
            Ok(outcomes.buffer_unordered(at_once).collect::<Vec<_>>().await)
        };
        let (outcomes, printed) =
            tokio::try_join!(read_all, print(received, self.cluster.is_none()))?;
        if printed.has_failures || outcomes.contains(&None) {
            return Ok(ExitCode::FAILURE);
        }
        self.explain_silence(outcomes.into_iter().flatten().max(), &printed)?;
        Ok(ExitCode::SUCCESS)
    }

    async fn subject(&self, access: &Access, hub: &kube::Client) -> Result<Subject> {
        let (kind, name) = self.subject.split_once('/').unwrap_or(("app", &self.subject));
        ensure!(names::is_dns_subdomain(name), "{name:?} is not a valid name");
        match &*kind.to_lowercase() {
            "work" | "works" | "manifestwork" | "manifestworks" => {
                Ok(Subject::Work(name.to_owned()))
            }
            "app" | "apps" | "mwrs" | "manifestworkreplicaset" | "manifestworkreplicasets" => {
                let key = Key::new(self.namespace.or_that_of(access), name);
                match Subject::of_rollout(hub, &key).await {
                    Ok(subject) => Ok(subject),
                    Err(error) => {
                        bail!(gate::with_advice(hub, ALL_CLUSTERS, &error.to_string()).await)
                    }
                }
            }
            _ => bail!(
                "expected an application or work/NAME. For anything else, run: towline kubectl CLUSTER -- logs {}",
                self.subject
            ),
        }
    }

    fn explain_silence(&self, found: Option<Found>, printed: &Printed) -> Result<()> {
        let subject = &self.subject;
        let place = self.cluster.as_deref().unwrap_or("those clusters");
        match found {
            None | Some(Found::NotSentThere) => bail!("{subject} has not been sent to {place}"),
            Some(Found::NoWorkload) => bail!("{subject} has nothing on {place} that runs pods"),
            Some(Found::NoPod) => note(&format!("{subject} has no pod on {place}.")),
            Some(Found::NoContainer) => bail!("{subject} has no container of that name on {place}"),
            Some(Found::Pods) if self.previous && !printed.has_lines => {
                note(&format!(
                    "No container of {subject} on {place} has a log from before a restart."
                ));
            }
            Some(Found::Pods) => {}
        }
        Ok(())
    }
}

/// Returns `None` if the cluster has failed. While following, a cluster that is away is waited for.
async fn read(reader: &Reader<'_>, cluster: &str) -> Option<Found> {
    let mut backoff = Backoff::up_to(Duration::from_secs(30));
    loop {
        let error = match reader.read(cluster).await {
            Ok(found) => return Some(found),
            Err(error) => error,
        };
        let words = gate::explain(reader.hub, cluster, &error).await;
        if !reader.options.follow || !matches!(error.code(), Some(502 | 503)) {
            note(&format!("error: {cluster}: {words}"));
            return None;
        }
        if backoff.is_news(&words) {
            note(&format!("warning: {words} (will keep trying)"));
        }
        tokio::time::sleep(backoff.next_wait()).await;
    }
}

async fn print(mut events: mpsc::Receiver<Event>, names_clusters: bool) -> Result<Printed> {
    let prefix = |Origin { cluster, pod, container }: &Origin| {
        let cluster = if names_clusters { format!("{cluster}/") } else { String::new() };
        one_line(&format!("[{cluster}{}/{container}]", pod.name))
    };
    let is_terminal = io::stdout().is_terminal();
    let mut printed = Printed::default();
    while let Some(event) = events.recv().await {
        match event {
            Event::Line(origin, mut line) => {
                if is_terminal {
                    line = for_terminal(&line).into();
                }
                io::stdout()
                    .write_all(&[prefix(&origin).as_bytes(), b" ", &line, b"\n"].concat())?;
                printed.has_lines = true;
            }
            Event::Note(origin, text) => note(&format!("{} {}", prefix(&origin), one_line(&text))),
            Event::Failure(origin, error) => {
                note(&format!("error: {} {}", prefix(&origin), one_line(&error.to_string())));
                printed.has_failures = true;
            }
        }
    }
    Ok(printed)
}

/// A pod must not get to steer the terminal. Tabs and the end of a Windows line do no harm.
fn for_terminal(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    text.trim_end_matches('\r').split('\t').map(one_line).collect::<Vec<_>>().join("\t")
}
