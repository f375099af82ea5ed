//! Says how far each cluster has come, for those who cannot read the works or judge a deadline.

use towline_api::cluster_states::{ClusterStates, ClusterStep};
use towline_schedule::rollout::{Report, State};

use super::{
    plan::{Hindrance, Progress},
    work::Work,
};

pub(super) fn of(progress: &[Progress<'_>]) -> ClusterStates {
    let stages = progress.iter().flat_map(Progress::with_stages);
    ClusterStates::new(stages.flat_map(|(part, stage)| {
        stage.clusters.iter().map(move |&(cluster, state)| {
            let (step, reason) = step(part, cluster, state);
            (cluster, step, reason)
        })
    }))
}

fn step<'a>(part: &'a Progress<'_>, cluster: &str, state: State) -> (ClusterStep, &'a str) {
    if let Some(Hindrance::Unwritable(why) | Hindrance::Unmet(why)) = part.hindered.get(cluster) {
        return (ClusterStep::Failed, why);
    }
    let work = part.current.get(cluster).map(|work| &**work);
    match state {
        State::Failed { .. } => (ClusterStep::Failed, work.and_then(why_failed).unwrap_or("")),
        State::TimedOut => (ClusterStep::TimedOut, work.map_or("", why_timed_out)),
        State::Progressing => (ClusterStep::Progressing, ""),
        State::Succeeded | State::Soaking => (ClusterStep::Succeeded, ""),
        State::Offline { .. } if !part.set_aside.contains_key(cluster) => {
            (ClusterStep::Offline, "")
        }
        State::Offline { .. } | State::Waiting => (ClusterStep::Waiting, ""),
    }
}

pub(super) fn why_failed(work: &Work) -> Option<&str> {
    match &work.report {
        Report::NotApplied { why, .. } | Report::Degraded { why, .. } => Some(why),
        _ => None,
    }
}

pub(super) fn why_timed_out(work: &Work) -> &str {
    work.waits_for.as_deref().unwrap_or("it has the update, and did not stay healthy in time.")
}
