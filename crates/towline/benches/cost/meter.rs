//! Readings of processes and watches, and the table that compares them.

use std::time::Instant;

use futures::{StreamExt, stream};
use towline_control::{Cache, Scope};
use towline_sandbox::Process;

use crate::support::*;

const LIMIT: Duration = Duration::from_secs(1800);
pub(crate) const LIFTED: [&str; 2] = ["--kube-api-qps=10000", "--kube-api-burst=10000"];

pub(crate) fn has_ocm() -> bool {
    std::env::var_os("OCM_BIN").is_some()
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

    /// The processor time includes the second after it, in which stragglers land.
    pub(crate) async fn time(&mut self, what: &str, processes: &[Process], work: impl Future) {
        let (started, before) = (Instant::now(), cpu(processes));
        work.await;
        self.note(&format!("{what}, s"), started.elapsed().as_secs_f64());
        pause(1).await;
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
        while {
            let busy = cpu(processes);
            pause(2).await;
            cpu(processes) - busy > 0.1
        } {}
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
