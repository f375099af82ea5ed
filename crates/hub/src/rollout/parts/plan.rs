//! The next step from a cluster's parts as they are to the objects that it is to have.

use std::collections::{BTreeMap, HashMap, HashSet};

use towline_api::{
    application::{Application, StandIn},
    work::Manifest,
};
use towline_application::object::{ObjectId, RunOn};
use towline_schedule::rollout::Report;

use super::{
    object::{Object, Step},
    stored::{StoredObject, StoredPart},
};

/// A part takes no further object beyond these, so that its objects have room to grow.
const FULL_BYTES: usize = 500 << 10;
const FULL_OBJECTS: usize = 200;
/// With its rules and its status, a larger part might not fit into etcd.
const MAX_BYTES: usize = 1000 << 10;

#[derive(Debug)]
pub(super) struct Layout {
    /// By index, with the objects in the order of their steps. A part with none is to be deleted.
    pub(super) parts: BTreeMap<usize, Part>,
}

#[derive(Debug)]
pub(super) struct Part {
    pub(super) objects: Vec<Object>,
    /// How many of them must be healthy for the next step. Nothing if there is none.
    pub(super) reached: Option<usize>,
}

/// Which objects the next step waits for.
#[derive(Clone, Copy)]
enum Awaited {
    /// There is no next step.
    Finished,
    /// The agent only has to see this one.
    Nothing,
    UpTo(Step),
}

pub(super) fn next_step(wanted: &[Object], stored: &[StoredPart]) -> Layout {
    let mut planner = Planner::new(stored);
    let awaited = planner.advance(wanted);
    let steps: HashMap<_, _> = wanted.iter().map(|object| (&object.id, object.step())).collect();
    let part = |objects: BTreeMap<ObjectId, Object>| {
        let mut objects: Vec<_> = objects.into_values().collect();
        objects.sort_by_key(|object| {
            (
                !steps.contains_key(&object.id),
                steps.get(&object.id).copied(),
                object.id.known_kind().order,
            )
        });
        let reached = match awaited {
            Awaited::Finished => None,
            Awaited::Nothing => Some(0),
            Awaited::UpTo(last) => Some(
                objects
                    .iter()
                    .filter(|it| steps.get(&it.id).is_some_and(|step| *step <= last))
                    .count(),
            ),
        };
        Part { objects, reached }
    };
    Layout {
        parts: planner.parts.into_iter().map(|(index, objects)| (index, part(objects))).collect(),
    }
}

struct Planner<'a> {
    parts: BTreeMap<usize, BTreeMap<ObjectId, Object>>,
    /// Each stored object with the index of its part. Of one that is moving, the later copy.
    stored: HashMap<&'a ObjectId, (usize, &'a StoredObject)>,
    /// The parts that objects are moving out of.
    moving: Vec<(usize, &'a ObjectId)>,
}

impl<'a> Planner<'a> {
    fn new(stored: &'a [StoredPart]) -> Self {
        let mut planner =
            Self { parts: BTreeMap::new(), stored: HashMap::new(), moving: Vec::new() };
        for part in stored {
            let objects = planner.parts.entry(part.index()).or_default();
            for one in &part.objects {
                let id = &one.object.id;
                objects.insert(id.clone(), one.object.clone());
                let earlier = planner.stored.insert(id, (part.index(), one));
                planner.moving.extend(
                    earlier
                        .filter(|(index, _)| *index != part.index())
                        .map(|(index, _)| (index, id)),
                );
            }
        }
        planner
    }

    fn advance(&mut self, wanted: &[Object]) -> Awaited {
        if !self.finish_moves() {
            return Awaited::Nothing;
        }
        let (changed, unchanged): (Vec<_>, Vec<_>) =
            wanted.iter().partition(|object| self.differs(object));
        self.undo_edits(&unchanged);
        let Some(step) = changed.iter().map(|object| object.step()).min() else {
            return self.prune(wanted);
        };
        let unhealthy = unchanged.iter().filter(|object| !self.is_healthy(&object.id));
        if let Some(lower) =
            unhealthy.map(|object| object.step()).min().filter(|lower| *lower < step)
        {
            return Awaited::UpTo(lower);
        }
        let (due, later): (Vec<&Object>, Vec<_>) =
            changed.into_iter().partition(|object| object.step() == step);
        if self.take_out_replaced_jobs(&due) || self.start_moves(&due) {
            return Awaited::Nothing;
        }
        let (known, new): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|object| self.stored.contains_key(&object.id));
        for object in known {
            if let Some((index, _)) = self.stored.get(&object.id) {
                self.parts.entry(*index).or_default().insert(object.id.clone(), object.clone());
            }
        }
        self.add(new);
        if later.is_empty() { self.prune(wanted) } else { Awaited::UpTo(step) }
    }

    /// An object for installation alone gets a new manifest only after it has failed.
    fn differs(&self, object: &Object) -> bool {
        let Some((_, stored)) = self.stored.get(&object.id) else { return true };
        let has_failed =
            matches!(stored.report, Report::NotApplied { .. } | Report::Degraded { .. });
        let is_final = object.lifecycle.run_on == Some(RunOn::Install) && !has_failed;
        stored.object.digest != object.digest && !is_final
    }

    /// Someone may have edited a manifest and left its digest.
    fn undo_edits(&mut self, unchanged: &[&Object]) {
        for &object in unchanged {
            if let Some((index, stored)) = self.stored.get(&object.id)
                && stored.object.digest == object.digest
            {
                self.parts.entry(*index).or_default().insert(object.id.clone(), object.clone());
            }
        }
    }

    fn is_healthy(&self, id: &ObjectId) -> bool {
        self.stored
            .get(id)
            .is_some_and(|(_, stored)| matches!(stored.report, Report::Healthy { .. }))
    }

    /// An object leaves its old part only once the new one owns it. Says whether all have.
    fn finish_moves(&mut self) -> bool {
        let mut are_done = true;
        for (index, id) in std::mem::take(&mut self.moving) {
            if self.stored.get(id).is_some_and(|(_, copy)| copy.is_applied) {
                self.parts.entry(index).or_default().remove(id);
            } else {
                are_done = false;
            }
        }
        are_done
    }

    fn take_out_replaced_jobs(&mut self, due: &[&Object]) -> bool {
        let mut has_changed = false;
        for job in due.iter().filter(|object| object.is_replaced_job()) {
            if let Some((index, _)) = self.stored.get(&job.id) {
                has_changed |= self.parts.entry(*index).or_default().remove(&job.id).is_some();
            }
        }
        has_changed
    }

    /// Copies each object that would outgrow its part into a new one, with the manifest that it has now.
    fn start_moves(&mut self, due: &[&Object]) -> bool {
        let mut sizes: HashMap<_, _> =
            self.parts.iter().map(|(index, objects)| (*index, bytes(objects))).collect();
        let mut has_changed = false;
        for object in due {
            let Some(&(index, StoredObject { object: old, .. })) = self.stored.get(&object.id)
            else {
                continue;
            };
            let size = sizes.entry(index).or_default();
            let others = size.saturating_sub(old.bytes);
            if others > 0 && object.bytes > old.bytes && others + object.bytes > MAX_BYTES {
                *size = others;
                self.parts.insert(self.next_index(), [(old.id.clone(), old.clone())].into());
                has_changed = true;
            } else {
                *size = others + object.bytes;
            }
        }
        has_changed
    }

    fn add(&mut self, new: Vec<&Object>) {
        let mut sizes: BTreeMap<_, _> = self
            .parts
            .iter()
            .map(|(index, objects)| (*index, (bytes(objects), objects.len())))
            .collect();
        for object in new {
            let has_room = |(bytes, count): &(usize, usize)| {
                *count == 0 || (bytes + object.bytes <= FULL_BYTES && *count < FULL_OBJECTS)
            };
            let found = sizes.iter().find(|(_, size)| has_room(size)).map(|(index, _)| *index);
            let index = found.unwrap_or_else(|| self.next_index());
            let (bytes, count) = sizes.entry(index).or_default();
            *bytes += object.bytes;
            *count += 1;
            self.parts.entry(index).or_default().insert(object.id.clone(), object.clone());
        }
    }

    fn next_index(&self) -> usize {
        self.parts.keys().last().map_or(0, |last| last + 1)
    }

    /// Nothing may be dropped until this step is healthy, since a migration in it may read the old objects.
    fn unfinished_step_before_last_wave(&self, wanted: &[Object]) -> Option<Step> {
        let last_wave = wanted.iter().map(|object| object.lifecycle.wave).max()?;
        let earlier = wanted.iter().filter(|object| object.lifecycle.wave < last_wave);
        let unfinished = earlier.filter(|it| self.differs(it) || !self.is_healthy(&it.id));
        unfinished.map(Object::step).max()
    }

    /// An agent that was downgraded still has the application's single manifest, and deletes nothing
    /// while it does. So that one stays until the parts own every object.
    fn prune(&mut self, wanted: &[Object]) -> Awaited {
        let ids: HashSet<_> = wanted.iter().map(|object| &object.id).collect();
        let has_unwanted = self.stored.keys().any(|id| !ids.contains(id));
        if let Some(step) = self.unfinished_step_before_last_wave(wanted).filter(|_| has_unwanted) {
            return Awaited::UpTo(step);
        }
        let is_taken_over = wanted
            .iter()
            .all(|object| self.stored.get(&object.id).is_some_and(|(_, it)| it.is_applied));
        let mut has_guard = false;
        for objects in self.parts.values_mut() {
            objects.retain(|id, object| {
                let is_guard = !is_taken_over && Application::is(&object.manifest);
                has_guard |= is_guard;
                ids.contains(id) || is_guard
            });
        }
        if has_guard { Awaited::UpTo((i64::MAX, true)) } else { Awaited::Finished }
    }
}

fn bytes(objects: &BTreeMap<ObjectId, Object>) -> usize {
    objects.values().map(|object| object.bytes).sum()
}

/// Each part's manifests once the highest wave is gone. Nothing if there is only one wave.
pub(in crate::rollout) fn without_highest_wave(
    stored: &[StoredPart],
) -> Option<Vec<Vec<Manifest>>> {
    let waves =
        || stored.iter().flat_map(|part| &part.objects).map(|one| one.object.lifecycle.wave);
    let highest = waves().max().filter(|highest| Some(*highest) != waves().min())?;
    let lower = |part: &StoredPart| {
        let objects = part.objects.iter().filter(|one| one.object.lifecycle.wave < highest);
        objects.map(|one| one.object.manifest.clone()).collect()
    };
    Some(stored.iter().map(lower).collect())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;
    use crate::{rollout::parts::object::Kinds, work::part_note::PartNote};

    /// `name` starts with `job` or `once` for a Job, and ends in the manifest's version.
    fn object(name: &str, wave: i64, kib: usize) -> Object {
        let (name, version) = name.split_at(name.len() - 1);
        let is_job = name.starts_with("job") || name.starts_with("once");
        let run_on = if name.starts_with("once") { "install" } else { "revision" };
        let annotations = json!({ "towline.dev/wave": wave.to_string(), "towline.dev/replace": "true", "towline.dev/run-on": run_on });
        let object = json!({
            "apiVersion": if is_job { "batch/v1" } else { "v1" }, "kind": if is_job { "Job" } else { "ConfigMap" },
            "metadata": { "name": name, "annotations": annotations }, "version": version,
        });
        Object {
            bytes: kib << 10,
            ..Object::wanted(&Manifest::new(&object).unwrap(), &Kinds::new()).unwrap()
        }
    }

    fn word(object: &Object) -> String {
        format!(
            "{}{}",
            object.id.key.name,
            object.manifest.parse().unwrap()["version"].as_str().unwrap_or_default()
        )
    }

    /// As an agent would report it. An object whose version is `x` fails.
    fn applied(layout: Layout) -> Vec<StoredPart> {
        let stored = |object: Object| {
            let failed = Report::Degraded { since: None, why: String::new() };
            let report =
                if word(&object).ends_with('x') { failed } else { Report::Healthy { since: None } };
            StoredObject { object, report, is_applied: true }
        };
        let parts = layout.parts.into_iter().filter(|(_, part)| !part.objects.is_empty());
        parts
            .map(|(index, part)| {
                let mut stored = StoredPart {
                    objects: part.objects.into_iter().map(stored).collect(),
                    ..StoredPart::default()
                };
                stored.note.part = Some(PartNote { index, count: 0, reached: part.reached });
                stored
            })
            .collect()
    }

    /// The parts after each step, with `|` between them. It ends when they are finished or stuck.
    fn steps(stored: &mut Vec<StoredPart>, wanted: &[Object]) -> Vec<String> {
        let mut steps = Vec::new();
        loop {
            let layout = next_step(wanted, stored);
            let is_finished = layout.parts.values().all(|part| part.reached.is_none());
            *stored = applied(layout);
            let part = |part: &StoredPart| {
                part.objects.iter().map(|one| word(&one.object)).collect::<Vec<_>>().join(" ")
            };
            let words = stored.iter().map(part).collect::<Vec<_>>().join("|");
            if steps.last() != Some(&words) {
                steps.push(words);
            } else if !is_finished {
                return steps;
            }
            if is_finished {
                return steps;
            }
        }
    }

    #[test]
    fn waves_go_in_order_and_a_failed_job_leaves_the_later_ones_as_they_were() {
        let revision = |job: &str, web: &str, other: &str| {
            [object(job, -1, 1), object(web, 0, 1), object(other, 1, 1)]
        };
        let stored = &mut Vec::new();
        assert_eq!(
            steps(stored, &revision("job1", "web1", "old1")),
            ["job1", "job1 web1", "job1 web1 old1"]
        );
        assert_eq!(
            steps(stored, &revision("jobx", "web2", "new2")),
            ["web1 old1", "jobx web1 old1"]
        );
        assert_eq!(
            steps(stored, &revision("job3", "webx", "new2")),
            ["web1 old1", "job3 web1 old1", "job3 webx old1"]
        );
        assert_eq!(
            steps(stored, &revision("job4", "web4", "new2"))[2..],
            ["job4 web4 old1", "job4 web4 new2"]
        );
        let counts: Vec<_> = without_highest_wave(stored).unwrap().iter().map(Vec::len).collect();
        assert_eq!(counts, [2]);
    }

    #[test]
    fn an_object_is_dropped_only_after_the_migration_even_if_nothing_else_changes() {
        let stored = &mut Vec::new();
        steps(stored, &[object("old1", 0, 1), object("web1", 0, 1)]);
        let mut update = |job| steps(stored, &[object(job, -1, 1), object("web1", 0, 1)]);
        assert_eq!(update("jobx"), ["jobx web1 old1"]);
        assert_eq!(update("job2"), ["web1 old1", "job2 web1 old1", "job2 web1"]);
    }

    #[test]
    fn a_job_for_installation_runs_again_only_until_it_has_succeeded() {
        let stored = &mut Vec::new();
        let mut last =
            |job| steps(stored, &[object(job, 0, 1), object("web1", 0, 1)]).pop().unwrap();
        assert_eq!(
            [last("oncex"), last("once2"), last("once3")],
            ["web1 oncex", "web1 once2", "web1 once2"]
        );
    }

    #[test]
    fn an_object_that_outgrows_its_part_is_in_both_before_it_leaves_the_first() {
        let stored = &mut Vec::new();
        assert_eq!(
            steps(stored, &[object("a1", 0, 200), object("b1", 0, 200), object("c1", 0, 600)]),
            ["a1 b1|c1"]
        );
        let grown = [object("a2", 0, 700), object("b2", 0, 700), object("c1", 0, 600)];
        assert_eq!(steps(stored, &grown), ["a1 b1|c1|b1", "a2|c1|b2"]);
    }

    #[test]
    fn a_downgraded_agent_keeps_its_single_manifest_until_the_parts_own_everything() {
        let manifest = Application::default().to_manifest().unwrap().parse().unwrap();
        let guard = Part {
            objects: vec![Object::stored(&manifest, &Kinds::new()).unwrap()],
            reached: None,
        };
        let stored = &mut applied(Layout { parts: [(0, guard)].into() });
        assert_eq!(
            steps(stored, &[object("a1", 0, 400), object("b1", 0, 400)]),
            ["a1 |b1", "a1|b1"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_step_drops_a_wanted_object_or_overfills_a_part(
            revisions in prop::collection::vec(prop::collection::btree_map(0..8_u8, (-1..2_i64, 1..900_usize), 1..8), 1..5),
        ) {
            let mut stored = Vec::new();
            for (version, revision) in revisions.iter().enumerate() {
                let wanted: Vec<_> = revision.iter().map(|(name, (wave, kib))| object(&format!("c{name}{version}"), *wave, *kib)).collect();
                let mut is_finished = false;
                for _ in 0..12 {
                    let layout = next_step(&wanted, &stored);
                    for object in &wanted {
                        let holders = stored.iter().filter(|part| part.objects.iter().any(|one| one.object.id == object.id));
                        let kept = holders.map(|part| layout.parts[&part.index()].objects.iter().any(|it| it.id == object.id));
                        prop_assert!(kept.reduce(|a, b| a || b).unwrap_or(true));
                    }
                    prop_assert!(layout.parts.values().all(|part| part.objects.iter().map(|it| it.bytes).sum::<usize>() <= MAX_BYTES));
                    is_finished = layout.parts.values().all(|part| part.reached.is_none());
                    stored = applied(layout);
                }
                let mut words: Vec<_> = stored.iter().flat_map(|part| &part.objects).map(|one| word(&one.object)).collect();
                words.sort();
                prop_assert!(is_finished);
                prop_assert_eq!(words, wanted.iter().map(word).collect::<Vec<_>>());
            }
        }
    }
}
