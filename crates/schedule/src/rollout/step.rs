//! Decides which clusters start next, or why none may.

use std::collections::HashSet;

use towline_api::{
    replica_set::Phase,
    rollout::{GroupReference, RolloutType},
};

use super::{pace::Pace, state::State};

/// A decision group, with its clusters in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Stage<'a> {
    pub index: i32,
    pub name: &'a str,
    pub clusters: Vec<(&'a str, State)>,
}

#[derive(Debug, PartialEq)]
pub struct Step<'a> {
    pub start: Vec<&'a str>,
    pub phase: Phase,
    /// Why the rollout is stopped or waiting. It is empty otherwise.
    pub reason: String,
}

type Clusters<'a> = [(&'a str, State)];

/// Why no more clusters may start.
#[derive(Debug, thiserror::Error)]
enum StopReason {
    #[error(
        "{0} cluster(s) turned unreachable after they took the update, and have left the Placement"
    )]
    ClustersLost(usize),
    #[error("the mandatory group {0} has no cluster")]
    MandatoryGroupEmpty(String),
    #[error("{cluster} counts as {}, and its group must succeed before the others start", state.word())]
    MandatoryClusterFailed { cluster: String, state: State },
    #[error("{0} is paused or cordoned, and its group must succeed before the others start")]
    MandatoryClusterPaused(String),
    #[error("{0} clusters have not answered since they were given the update")]
    ClustersSilent(usize),
    #[error("{failures} cluster(s) failed or timed out, and maxFailures allows {allowed}")]
    TooManyFailures { failures: usize, allowed: usize },
    #[error(
        "failed clusters take up all {0} place(s) of maxConcurrency, and no progressDeadline frees them"
    )]
    ConcurrencyUsedUp(usize),
}

/// What a step depends on, besides the clusters' states.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    /// The concurrency of a progressive rollout that states none.
    pub group_size: usize,
    /// The template was rolled out completely before, so a missing or offline canary does not block it.
    pub is_proven: bool,
    /// How many clusters took the template, turned unreachable, and left the Placement for that.
    pub lost: usize,
}

/// Clusters that cannot be sent the template, for a reason that is no fault of the template's.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Held<'a> {
    /// They have failed, and stop the rollout only if they are in a mandatory group.
    pub failed_alone: HashSet<&'a str>,
    /// They are waiting, and others take their turn.
    pub not_ready: HashSet<&'a str>,
    /// They are given as offline, and someone has paused or cordoned them.
    pub paused: HashSet<&'a str>,
}

pub fn step<'a>(pace: &Pace, stages: &[Stage<'a>], setting: Setting) -> Step<'a> {
    step_around(pace, stages, setting, &Held::default())
}

/// As [`step`], for a rollout that must leave some clusters out.
pub fn step_around<'a>(
    pace: &Pace,
    stages: &[Stage<'a>],
    setting: Setting,
    held: &Held<'_>,
) -> Step<'a> {
    let all: Vec<_> = stages.iter().flat_map(|stage| stage.clusters.iter().copied()).collect();
    let next = match pace.type_ {
        RolloutType::All => Ok(waiting(&all).collect()),
        _ => next_in_stages(pace, stages, &all, setting, held),
    };
    match next {
        Ok(mut start) => {
            start.retain(|cluster| !held.not_ready.contains(cluster));
            Step { start, phase: phase(&all), reason: String::new() }
        }
        Err(halt) => {
            let phase = match halt {
                StopReason::MandatoryGroupEmpty(_) | StopReason::MandatoryClusterPaused(_) => {
                    Phase::Waiting
                }
                _ => Phase::Stopped,
            };
            Step { start: Vec::new(), phase, reason: halt.to_string() }
        }
    }
}

/// The phase of a rollout that is not halted.
fn phase(clusters: &Clusters<'_>) -> Phase {
    if has_unfinished(clusters) {
        Phase::Progressing
    } else if clusters.iter().all(|(_, state)| *state == State::Succeeded) {
        Phase::Complete
    } else {
        Phase::Incomplete
    }
}

fn next_in_stages<'a>(
    pace: &Pace,
    stages: &[Stage<'a>],
    all: &Clusters<'a>,
    Setting { group_size, is_proven, lost }: Setting,
    held: &Held<'_>,
) -> Result<Vec<&'a str>, StopReason> {
    // Caution is needed only while an unproven template has still to reach some cluster.
    let needs_caution = !is_proven && waiting(all).next().is_some();
    if needs_caution && lost > pace.max_failures.exactly_of(all.len() + lost) {
        return Err(StopReason::ClustersLost(lost));
    }
    let mut others: Vec<_> = stages.iter().collect();
    for group in &pace.mandatory {
        let mandatory: Vec<_> = others.extract_if(.., |stage| refers_to(group, stage)).collect();
        if mandatory.is_empty() && needs_caution {
            return Err(StopReason::MandatoryGroupEmpty(name_or_index(group)));
        }
        for stage in mandatory {
            if !is_mandatory_stage_done(stage, is_proven, held)? {
                return Ok(waiting(&stage.clusters).collect());
            }
        }
    }
    // A bad update can cut a cluster off before its agent reports a failure.
    let silent = count(all, |state| state == State::Offline { was_known: false });
    let succeeded = count(all, |state| state == State::Succeeded);
    if needs_caution && silent > succeeded + 1 {
        return Err(StopReason::ClustersSilent(silent));
    }
    if pace.type_ == RolloutType::ProgressivePerGroup {
        next_group(pace, &others, held)
    } else {
        next_within_concurrency(pace, &others, all.len(), group_size, held)
    }
}

fn refers_to(group: &GroupReference, stage: &Stage<'_>) -> bool {
    if group.group_name.is_empty() {
        stage.index == group.group_index
    } else {
        stage.name == group.group_name
    }
}

fn name_or_index(group: &GroupReference) -> String {
    if group.group_name.is_empty() {
        group.group_index.to_string()
    } else {
        group.group_name.clone()
    }
}

/// A mandatory group tolerates no failure. It tolerates an offline cluster only for a proven template.
fn is_mandatory_stage_done(
    stage: &Stage<'_>,
    is_proven: bool,
    held: &Held<'_>,
) -> Result<bool, StopReason> {
    let mut is_done = true;
    let mut paused = None;
    for &(cluster, state) in &stage.clusters {
        match state {
            State::Succeeded => {}
            State::Offline { .. } if is_proven => {}
            State::Offline { .. } if held.paused.contains(cluster) => paused = Some(cluster),
            State::Offline { .. } | State::Failed { .. } | State::TimedOut => {
                return Err(StopReason::MandatoryClusterFailed {
                    cluster: cluster.to_owned(),
                    state,
                });
            }
            State::Waiting | State::Progressing | State::Soaking => is_done = false,
        }
    }
    match paused {
        Some(cluster) if is_done => Err(StopReason::MandatoryClusterPaused(cluster.to_owned())),
        _ => Ok(is_done),
    }
}

fn next_group<'a>(
    pace: &Pace,
    stages: &[&Stage<'a>],
    held: &Held<'_>,
) -> Result<Vec<&'a str>, StopReason> {
    for stage in stages {
        let mut counted = stage.clusters.clone();
        counted.retain(|(cluster, _)| !held.failed_alone.contains(cluster));
        check_failures(&counted, pace.max_failures.exactly_of(stage.clusters.len()))?;
        if has_unfinished(&stage.clusters) {
            return Ok(waiting(&stage.clusters).collect());
        }
    }
    Ok(Vec::new())
}

/// `total` counts the clusters of the mandatory groups too, which `stages` leaves out.
fn next_within_concurrency<'a>(
    pace: &Pace,
    stages: &[&Stage<'a>],
    total: usize,
    default_concurrency: usize,
    held: &Held<'_>,
) -> Result<Vec<&'a str>, StopReason> {
    let mut clusters: Vec<_> =
        stages.iter().flat_map(|stage| stage.clusters.iter().copied()).collect();
    clusters.sort_unstable();
    let concurrency = match pace.max_concurrency.map(|share| share.exactly_of(clusters.len())) {
        None | Some(0) => default_concurrency,
        Some(concurrency) => concurrency,
    };
    clusters.retain(|(cluster, _)| {
        !held.failed_alone.contains(cluster) && !held.not_ready.contains(cluster)
    });
    check_failures(&clusters, pace.max_failures.exactly_of(total))?;
    let failed = count(&clusters, |state| state == State::Failed { is_overdue: false });
    if failed >= concurrency && pace.deadline.is_none() && waiting(&clusters).next().is_some() {
        return Err(StopReason::ConcurrencyUsedUp(concurrency));
    }
    let free = concurrency.saturating_sub(failed + count(&clusters, State::is_under_way));
    Ok(waiting(&clusters).take(free).collect())
}

fn check_failures(clusters: &Clusters<'_>, allowed: usize) -> Result<(), StopReason> {
    let failures = count(clusters, State::is_failure);
    if failures > allowed {
        return Err(StopReason::TooManyFailures { failures, allowed });
    }
    Ok(())
}

fn has_unfinished(clusters: &Clusters<'_>) -> bool {
    clusters.iter().any(|(_, state)| *state == State::Waiting || state.is_under_way())
}

fn waiting<'a>(clusters: &Clusters<'a>) -> impl Iterator<Item = &'a str> {
    clusters.iter().filter(|(_, state)| *state == State::Waiting).map(|(cluster, _)| *cluster)
}

fn count(clusters: &Clusters<'_>, test: impl Fn(State) -> bool) -> usize {
    clusters.iter().filter(|(_, state)| test(*state)).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, from_value, json};

    use super::*;

    const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

    fn state(sign: char) -> State {
        match sign {
            '+' => State::Succeeded,
            's' => State::Soaking,
            '>' => State::Progressing,
            'x' => State::Failed { is_overdue: false },
            'a' => State::Failed { is_overdue: true },
            't' => State::TimedOut,
            'o' => State::Offline { was_known: true },
            '?' => State::Offline { was_known: false },
            _ => State::Waiting,
        }
    }

    /// A sign for each cluster, and `|` between groups. The last group is called canary.
    fn next(type_: &str, settings: Value, signs: &str) -> (String, Phase) {
        next_in(Setting::default(), type_, settings, signs)
    }

    #[test]
    fn a_canary_that_is_missing_or_lost_holds_back_all_but_a_proven_template() {
        let with = |group: Value, is_proven, lost, signs| {
            next_in(
                Setting { is_proven, lost, group_size: 0 },
                "Progressive",
                json!({"mandatoryDecisionGroups": [group]}),
                signs,
            )
        };
        let absent = || json!({"groupIndex": 7});
        let canary = || json!({"groupName": "canary"});
        assert_eq!(with(absent(), false, 0, ".."), ("".into(), Phase::Waiting));
        assert_eq!(with(canary(), false, 1, "..|+"), ("".into(), Phase::Stopped));
        assert_eq!(with(absent(), true, 1, "..").0, "ab");
        assert_eq!(with(canary(), true, 0, "..|o").0, "ab");
        assert_eq!(with(canary(), true, 0, "..|x").0, "");
    }

    fn next_in(setting: Setting, type_: &str, settings: Value, signs: &str) -> (String, Phase) {
        let field = if type_ == "Progressive" {
            "progressive"
        } else if type_ == "All" {
            "all"
        } else {
            "progressivePerGroup"
        };
        let pace =
            Pace::read(&from_value(json!({"type": type_, field: settings})).unwrap()).unwrap();
        let mut names = NAMES.into_iter();
        let stage = |(index, signs): (i32, &str)| Stage {
            index,
            name: "",
            clusters: signs.chars().map(|sign| (names.next().unwrap(), state(sign))).collect(),
        };
        let mut stages: Vec<_> = (0..).zip(signs.split('|')).map(stage).collect();
        stages.last_mut().unwrap().name = "canary";
        let with_sign = |wanted| {
            let signs = NAMES.into_iter().zip(signs.chars().filter(|sign| *sign != '|'));
            signs.filter(|(_, sign)| *sign == wanted).map(|(name, _)| name).collect()
        };
        let held = Held {
            failed_alone: with_sign('a'),
            not_ready: with_sign('n'),
            paused: with_sign('z'),
        };
        let step = step_around(&pace, &stages, Setting { group_size: 3, ..setting }, &held);
        (step.start.concat(), step.phase)
    }

    #[test]
    fn a_held_cluster_holds_up_others_only_as_a_canary() {
        let one = json!({"maxConcurrency": 1});
        let canary = json!({"mandatoryDecisionGroups": [{"groupName": "canary"}]});
        for (type_, settings, signs, start, phase) in [
            ("Progressive", &one, "an..", "c", Phase::Progressing),
            ("Progressive", &one, "a+", "", Phase::Incomplete),
            ("Progressive", &one, "n+", "", Phase::Progressing),
            ("Progressive", &canary, "..|n.", "d", Phase::Progressing),
            ("Progressive", &canary, "..|a", "", Phase::Stopped),
            ("ProgressivePerGroup", &json!({}), "a+|n.", "d", Phase::Progressing),
            ("All", &json!({}), "an.", "c", Phase::Progressing),
        ] {
            assert_eq!(next(type_, settings.clone(), signs), (start.into(), phase), "{signs}");
        }
    }

    #[test]
    fn a_progressive_rollout_keeps_to_its_places_and_stops_past_its_failures() {
        let two = json!({"maxConcurrency": 2});
        let lenient = json!({"maxConcurrency": "25%", "maxFailures": 99});
        for (settings, signs, start, phase) in [
            (&json!({}), "..|..", "abc", Phase::Progressing),
            (&two, "+s|..", "c", Phase::Progressing),
            (&two, "o+|..", "cd", Phase::Progressing),
            (&two, "x+|..", "", Phase::Stopped),
            (&two, "??|..", "", Phase::Stopped),
            (&two, "o+|++", "", Phase::Incomplete),
            (&two, "++|++", "", Phase::Complete),
            (&lenient, "tt|..", "c", Phase::Progressing),
            (&lenient, "x.|..", "", Phase::Stopped),
        ] {
            assert_eq!(
                next("Progressive", settings.clone(), signs),
                (start.into(), phase),
                "{signs}"
            );
        }
    }

    #[test]
    fn groups_go_one_by_one_and_mandatory_ones_first_with_no_failure() {
        let settings =
            json!({"mandatoryDecisionGroups": [{"groupName": "canary"}], "maxFailures": 1});
        for (signs, start, phase) in [
            ("..|..|..", "ef", Phase::Progressing),
            ("..|..|+s", "", Phase::Progressing),
            ("..|..|+x", "", Phase::Stopped),
            ("..|..|+o", "", Phase::Stopped),
            ("..|..|++", "ab", Phase::Progressing),
            ("x+|..|++", "cd", Phase::Progressing),
            ("xt|..|++", "", Phase::Stopped),
            ("x+|x+|++", "", Phase::Incomplete),
        ] {
            assert_eq!(
                next("ProgressivePerGroup", settings.clone(), signs),
                (start.into(), phase),
                "{signs}"
            );
        }
        assert_eq!(next("All", json!({}), "x.|."), ("bc".into(), Phase::Progressing));
    }

    #[test]
    fn settings_under_another_type_are_a_mistake() {
        let refusal =
            |strategy| Pace::read(&from_value(strategy).unwrap()).unwrap_err().to_string();
        assert!(refusal(json!({"progressive": {"maxConcurrency": 1}})).contains("type is All"));
        assert!(refusal(json!({"type": "Progressive", "all": {}})).contains("under all"));
        assert!(
            refusal(json!({"type": "Progressive", "progressive": {"maxConcurrency": -1}}))
                .contains("maxConcurrency")
        );
        assert!(
            refusal(json!({"type": "Progressive", "progressive": {"minSuccessTime": "soon"}}))
                .contains("minSuccessTime")
        );
    }

    proptest! {
        #[test]
        fn a_step_never_passes_its_limits(signs in "[+s>xto.]{4}\\|[+s>xto.]{4}", places in 1..4usize, failures in 0..3usize) {
            let (start, _) = next("Progressive", json!({"maxConcurrency": places, "maxFailures": failures}), &signs);
            let having = |wanted: &str| signs.chars().filter(|sign| wanted.contains(*sign)).count();
            prop_assert!(start.is_empty() || (start.len() + having("s>x") <= places && having("xt") <= failures));
        }
    }
}
