//! Which clusters get a new template next. A step follows from the clusters' states alone, so a
//! restart neither repeats nor skips one.

mod pace;
mod state;

use towline_api::{replica_set::Phase, rollout::RolloutType};

pub use self::{
    pace::Pace,
    state::{Attempt, Report, State},
};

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
    /// For one that is stopped or waiting.
    pub reason: String,
}

type Clusters<'a> = [(&'a str, State)];
type Halt = (Phase, String);

/// What a step depends on, besides the clusters' states.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    /// The concurrency of a progressive rollout that states none.
    pub group_size: usize,
    /// The template has been rolled out to its end before, so it needs no canary that is away.
    pub is_proven: bool,
    /// How many clusters took the template, turned unreachable, and left the Placement for that.
    pub lost: usize,
}

pub fn step<'a>(pace: &Pace, stages: &[Stage<'a>], setting: Setting) -> Step<'a> {
    let all: Vec<_> = stages.iter().flat_map(|stage| stage.clusters.iter().copied()).collect();
    let next = match pace.type_ {
        RolloutType::All => Ok(waiting(&all).collect()),
        _ => staged(pace, stages, &all, setting),
    };
    let has = |test: fn(State) -> bool| count(&all, test) > 0;
    let (start, phase, reason) = match next {
        Err((phase, reason)) => (Vec::new(), phase, reason),
        Ok(start) if has(|state| state == State::Waiting || state.is_under_way()) => {
            (start, Phase::Progressing, String::new())
        }
        Ok(start) if has(|state| state != State::Succeeded) => {
            (start, Phase::Incomplete, String::new())
        }
        Ok(start) => (start, Phase::Complete, String::new()),
    };
    Step { start, phase, reason }
}

/// Fails with the reason why nothing more may start.
fn staged<'a>(
    pace: &Pace,
    stages: &[Stage<'a>],
    all: &Clusters<'a>,
    Setting { group_size, is_proven, lost }: Setting,
) -> Result<Vec<&'a str>, Halt> {
    let is_on_trial = !is_proven && waiting(all).next().is_some();
    if is_on_trial && lost > pace.max_failures.exactly_of(all.len() + lost) {
        return stop(format!(
            "{lost} cluster(s) turned unreachable after they took the update, and have left the Placement"
        ));
    }
    let mut others: Vec<_> = stages.iter().collect();
    for wanted in &pace.mandatory {
        let is_meant = |stage: &mut &Stage<'_>| {
            if wanted.group_name.is_empty() {
                stage.index == wanted.group_index
            } else {
                stage.name == wanted.group_name
            }
        };
        let meant: Vec<_> = others.extract_if(.., is_meant).collect();
        if meant.is_empty() && is_on_trial {
            let group = if wanted.group_name.is_empty() {
                wanted.group_index.to_string()
            } else {
                wanted.group_name.clone()
            };
            return Err((Phase::Waiting, format!("the mandatory group {group} has no cluster")));
        }
        let is_away = |state| matches!(state, State::Offline { .. });
        for stage in meant {
            let blocks = |state: State| state.is_failure() || (is_away(state) && !is_proven);
            if let Some((cluster, state)) = stage.clusters.iter().find(|(_, state)| blocks(*state))
            {
                return stop(format!("{cluster} of a mandatory group counts as {}", state.word()));
            }
            if count(&stage.clusters, |state| state != State::Succeeded && !is_away(state)) > 0 {
                return Ok(waiting(&stage.clusters).collect());
            }
        }
    }
    // An update can cut a cluster off before its agent has reported.
    let silent = count(all, |state| state == State::Offline { was_known: false });
    if silent > count(all, |state| state == State::Succeeded) + 1 && is_on_trial {
        return stop(format!(
            "{silent} clusters have not answered since they were given the update"
        ));
    }
    if pace.type_ == RolloutType::ProgressivePerGroup {
        for stage in others {
            check_failures(&stage.clusters, pace.max_failures.exactly_of(stage.clusters.len()))?;
            if count(&stage.clusters, |state| state == State::Waiting || state.is_under_way()) > 0 {
                return Ok(waiting(&stage.clusters).collect());
            }
        }
        return Ok(Vec::new());
    }
    let mut rest: Vec<_> = others.iter().flat_map(|stage| stage.clusters.iter().copied()).collect();
    rest.sort_unstable();
    check_failures(&rest, pace.max_failures.exactly_of(all.len()))?;
    let places = pace
        .max_concurrency
        .map(|share| share.exactly_of(rest.len()))
        .filter(|places| *places > 0)
        .unwrap_or(group_size);
    let stuck = count(&rest, |state| state == State::Failed { is_overdue: false });
    if stuck >= places && pace.deadline.is_none() && waiting(&rest).next().is_some() {
        return stop(format!(
            "failed clusters take up all {places} place(s) of maxConcurrency, and no progressDeadline frees them"
        ));
    }
    Ok(waiting(&rest)
        .take(places.saturating_sub(stuck + count(&rest, State::is_under_way)))
        .collect())
}

fn stop<T>(reason: String) -> Result<T, Halt> {
    Err((Phase::Stopped, reason))
}

fn check_failures(clusters: &Clusters<'_>, allowed: usize) -> Result<(), Halt> {
    match count(clusters, State::is_failure) {
        failures if failures > allowed => stop(format!(
            "{failures} cluster(s) failed or timed out, and maxFailures allows {allowed}"
        )),
        _ => Ok(()),
    }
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
        let (absent, canary) = (|| json!({"groupIndex": 7}), || json!({"groupName": "canary"}));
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
            Pace::new(&from_value(json!({"type": type_, field: settings})).unwrap()).unwrap();
        let mut names = NAMES.into_iter();
        let stage = |(index, signs): (i32, &str)| Stage {
            index,
            name: "",
            clusters: signs.chars().map(|sign| (names.next().unwrap(), state(sign))).collect(),
        };
        let mut stages: Vec<_> = (0..).zip(signs.split('|')).map(stage).collect();
        stages.last_mut().unwrap().name = "canary";
        let step = step(&pace, &stages, Setting { group_size: 3, ..setting });
        (step.start.concat(), step.phase)
    }

    #[test]
    fn a_progressive_rollout_keeps_to_its_places_and_stops_past_its_failures() {
        let (two, lenient) =
            (json!({"maxConcurrency": 2}), json!({"maxConcurrency": "25%", "maxFailures": 99}));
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
        let refusal = |strategy| Pace::new(&from_value(strategy).unwrap()).unwrap_err();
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
