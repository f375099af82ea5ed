//! Readings of processes and watches, and the table that compares them.

use std::time::Instant;

use futures::{StreamExt, stream};
use towline_control::{Cache, Scope};
use towline_sandbox::Process;

use crate::support::*;

const LIMIT: Duration = Duration::from_secs(3600);
const ROUNDS: usize = 3;
pub(crate) const LIFTED: [&str; 2] = ["--kube-api-qps=10000", "--kube-api-burst=10000"];

/// These, and OCM where its programs are at hand.
pub(crate) fn with_ocm<'a>(sides: &[&'a str]) -> Vec<&'a str> {
    sides.iter().copied().chain(std::env::var_os("OCM_BIN").map(|_| "OCM")).collect()
}

/// A line of `/proc/PID/status`, in MiB, added up.
pub(crate) fn memory(processes: &[Process], field: &str) -> f64 {
    let one = |process: &Process| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        status
            .split_once(&format!("{field}:"))
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1024.0
    };
    processes.iter().map(one).sum()
}

/// User and system time so far, in seconds.
pub(crate) fn cpu(processes: &[Process]) -> f64 {
    let one = |process: &Process| {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
        stat.rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
            .sum::<f64>()
    };
    processes.iter().map(one).sum()
}

/// Under a fifth of a core, or for a minute. OCM's agent takes a tenth at rest with 1,000 works.
pub(crate) async fn until_quiet(processes: &[Process]) {
    for _ in 0..60 {
        let busy = cpu(processes);
        pause(1).await;
        if cpu(processes) - busy < 0.2 {
            return;
        }
    }
}

/// Prints each run, and then the medians of the first side beside the others'. The order turns from
/// round to round.
pub(crate) async fn compare(
    sides: &[&str],
    size: usize,
    measure: impl AsyncFn(&str, &str) -> Figures,
) {
    let mut results: Vec<Vec<Figures>> = sides.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds(size) {
        for turn in (0..sides.len()).map(|turn| (turn + round) % sides.len()) {
            let name = format!("{}-{size}-{round}", sides[turn]).to_lowercase();
            let figures = measure(sides[turn], &name).await;
            println!("-- {}, round {}", sides[turn], round + 1);
            figures.print(&[]);
            results[turn].push(figures);
        }
    }
    let medians = results.into_iter().map(|rounds| Figures::median_of(&rounds));
    let all: Vec<_> = sides.iter().copied().zip(medians).collect();
    println!("-- {}, medians", sides[0]);
    all[0].1.print(&all[1..]);
}

fn rounds(size: usize) -> usize {
    let usual = if size <= 1000 { ROUNDS } else { 1 };
    std::env::var("ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}

/// Sixteen at a time.
pub(crate) async fn for_each(count: usize, each: impl AsyncFn(usize)) {
    stream::iter(0..count).for_each_concurrent(16, |number| each(number)).await;
}

/// Follows the objects of a kind, each as whether it is done.
pub(crate) struct Progress(Cache<bool>);

impl Progress {
    pub(crate) async fn of(api: &Api, kind: Kind, is_done: fn(Value) -> Option<bool>) -> Self {
        let cache = Cache::start(api.objects(kind), Scope::default(), is_done);
        cache.synced().await;
        cache.is_current().await;
        Self(cache)
    }

    pub(crate) async fn until(&self, wanted: usize) {
        let (sender, mut count) = tokio::sync::watch::channel(0);
        self.0.on_change(move |_, old, new| {
            sender.send_modify(|count| {
                *count = *count + usize::from(new == Some(&true)) - usize::from(old == Some(&true))
            })
        });
        tokio::time::timeout(LIMIT, count.wait_for(|count| *count >= wanted))
            .await
            .unwrap()
            .unwrap();
    }
}

pub(crate) fn is_true(object: &Value, type_: &str) -> Option<bool> {
    Some(condition(&object["status"], type_)["status"] == "True")
}

pub(crate) fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

/// One contender's figures, each with its name and unit.
#[derive(Default)]
pub(crate) struct Figures(Vec<(String, f64)>);

impl Figures {
    fn median_of(rounds: &[Self]) -> Self {
        let row = |(row, (what, _)): (usize, &(String, f64))| {
            let mut values: Vec<_> = rounds.iter().map(|round| round.0[row].1).collect();
            values.sort_by(f64::total_cmp);
            (what.clone(), values[values.len() / 2])
        };
        Self(rounds[0].0.iter().enumerate().map(row).collect())
    }
    pub(crate) fn note(&mut self, what: &str, value: f64) {
        self.0.push((what.to_owned(), value));
    }

    pub(crate) fn note_memory(&mut self, when: &str, processes: &[Process]) {
        self.note(&format!("resident {when}, MiB"), memory(processes, "VmRSS"));
        self.note(
            "  of which its own and not the program's file, MiB",
            memory(processes, "RssAnon"),
        );
    }

    /// The processor time includes what they do afterwards, until they are quiet.
    pub(crate) async fn time(&mut self, what: &str, processes: &[Process], work: impl Future) {
        let (started, before) = (Instant::now(), cpu(processes));
        work.await;
        self.note(&format!("{what}, s"), started.elapsed().as_secs_f64());
        until_quiet(processes).await;
        self.note("  its CPU, s", cpu(processes) - before);
    }

    /// For processes that have just been started on work that was done.
    pub(crate) async fn note_restart(
        &mut self,
        processes: &[Process],
        writes: impl Fn() -> usize,
        before: usize,
    ) {
        pause(5).await;
        until_quiet(processes).await;
        self.note("writes after a restart", (writes() - before) as f64);
        self.note("  its peak, MiB", memory(processes, "VmHWM"));
    }

    /// The others' rows are the first of ours, in the same order.
    pub(crate) fn print(&self, others: &[(&str, Self)]) {
        for (row, (what, ours)) in self.0.iter().enumerate() {
            let beside = |(name, other): &(&str, Self)| {
                let theirs = other.0.get(row).filter(|theirs| theirs.0 == *what && theirs.1 > 0.0);
                theirs
                    .map(|(_, theirs)| {
                        format!("   {name} {theirs:8.2}  ratio {:.2}", ours / theirs)
                    })
                    .unwrap_or_default()
            };
            println!("{what:<58}{ours:9.2}{}", others.iter().map(beside).collect::<String>());
        }
    }
}
