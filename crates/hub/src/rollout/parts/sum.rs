//! Adds each cluster's parts up to one work, which is all that a rollout's plan looks at.

use std::sync::Arc;

use towline_control::Key;
use towline_schedule::rollout::Report;

use crate::{rollout::work::Work, work::report};

type Works = Vec<(Key, Arc<Work>)>;

#[derive(Default)]
pub(in crate::rollout) struct Summed {
    pub(in crate::rollout) works: Works,
    /// Parts whose objects an upgraded agent now has in a single work.
    pub(in crate::rollout) superseded: Works,
}

/// `works` are those of one rollout, in the order of their keys.
pub(in crate::rollout) fn by_cluster(works: Works) -> Summed {
    let mut summed = Summed::default();
    for works in works.chunk_by(|(a, _), (b, _)| a.namespace == b.namespace) {
        let is_live = |(_, work): &&(Key, Arc<Work>)| !work.meta.is_terminating;
        if !works.iter().filter(is_live).any(|(_, work)| work.note.part.is_some()) {
            summed.works.extend_from_slice(works);
            continue;
        }
        let mut live: Works = works.iter().filter(is_live).cloned().collect();
        live.sort_by_key(|(_, work)| work.note.part.map(|part| part.index));
        let Some(((key, first), others)) = live.split_first() else { continue };
        // A whole work is also what a first write of parts leaves behind if it is cut off. Its note
        // is then not the parts'.
        let is_whole = first.sources.is_some()
            && others.iter().all(|(_, part)| part.note.started() < first.note.started());
        if is_whole {
            summed.works.push((key.clone(), first.clone()));
            if first.is_observed {
                summed.superseded.extend_from_slice(others);
            }
        } else {
            summed.works.push((key.clone(), Arc::new(sum(first, &live))));
        }
    }
    summed
}

fn sum(first: &Work, parts: &Works) -> Work {
    let all = || parts.iter().map(|(_, work)| &**work);
    let mut sum = first.clone();
    let is_unfinished = |work: &Work| work.note.part.is_some_and(|part| part.reached.is_some());
    let agrees = |work: &Work| {
        work.note.part.is_some_and(|part| part.count == parts.len())
            && work.note.template == first.note.template
            && work.note.inputs == first.note.inputs
            && is_unfinished(work) == is_unfinished(first)
            && work.meta.generation <= work.note.generation
    };
    // A step was cut off, or someone has edited or deleted a part. The cluster then gets its turn again.
    if !all().all(agrees) {
        sum.note.inputs.clear();
        sum.note.part.get_or_insert_default();
        sum.sources = None;
    }
    sum.report = report::worst(all().map(|work| work.report.clone()));
    sum.is_observed = all().all(|work| work.is_observed);
    sum.has_delete_policy = all().all(|work| work.has_delete_policy);
    let is_ready =
        |work: &Work| work.is_due_for_step || matches!(work.report, Report::Healthy { .. });
    sum.is_due_for_step =
        all().any(|work| work.is_due_for_step && (all().all(is_ready) || !is_unfinished(work)));
    sum.waits_for = all().find_map(|work| work.waits_for.clone());
    sum.conditions.applied = all().all(|work| work.conditions.applied);
    sum.conditions.available = all().all(|work| work.conditions.available);
    sum.conditions.progressing =
        all().any(|work| work.conditions.progressing || is_unfinished(work));
    sum.conditions.degraded = all().any(|work| work.conditions.degraded);
    sum
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::{
        rollout::work::{RolloutNote, Sources},
        work::part_note::PartNote,
    };

    /// Part 0 or 1 of two, or a whole work for no index, written at that second.
    fn work(index: Option<usize>, second: i64, is_observed: bool) -> (Key, Arc<Work>) {
        let mut work = Work::read(json!({ "metadata": { "generation": 1 } })).unwrap();
        work.note = RolloutNote::new("template", Timestamp::constant(second, 0));
        work.note.inputs = "inputs".into();
        work.note.part = index.map(|index| PartNote { index, count: 2, reached: None });
        let sources = Sources { namespace: "a".into(), bundle: "b".into(), secrets: Vec::new() };
        work.sources = index.is_none().then(|| Box::new(sources));
        work.is_observed = is_observed;
        (Key::new("shop", &format!("web-{}", index.unwrap_or(0))), Arc::new(work))
    }

    #[test]
    fn parts_count_only_together_and_go_only_once_a_newer_whole_work_is_read() {
        for (works, is_current, superseded) in [
            (vec![work(Some(0), 1, true), work(Some(1), 1, true)], true, 0),
            (vec![work(Some(0), 1, true)], false, 0),
            (vec![work(None, 2, false), work(Some(1), 1, true)], true, 0),
            (vec![work(None, 2, true), work(Some(1), 1, true)], true, 1),
            (vec![work(None, 1, true), work(Some(1), 2, true)], false, 0),
        ] {
            let summed = by_cluster(works.clone());
            let [(_, sum)] = summed.works.try_into().unwrap();
            let found = (!sum.note.inputs.is_empty(), summed.superseded.len());
            assert_eq!(found, (is_current, superseded), "{works:?}");
        }
    }
}
