//! For each cluster of a binding: what its work should be, and how it stands.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use towline_api::{binding::Health, overrides::OverridePolicy};
use towline_control::json;
use towline_kinds::{
    Kind,
    health::{self, State},
};
use towline_schedule::propagation::{Member, claim::Subject, failover, find, overrides, workload};

use super::{draft::Draft, works::Work};

pub(super) const NOT_ACCEPTED: &str = "The cluster is not accepted.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wish {
    Write,
    /// The agent is to leave the object as it is.
    Suspend,
    /// The work stays as it is, for this reason.
    Keep(&'static str),
}

pub(super) struct Copy<'a> {
    pub(super) cluster: String,
    /// It is in `spec.clusters`, and not only there for a dependent or on its way out.
    pub(super) is_own: bool,
    pub(super) member: Option<&'a Member>,
    pub(super) work: Option<&'a Work>,
    pub(super) wish: Wish,
    pub(super) replicas: Option<u32>,
    pub(super) completions: Option<u32>,
    pub(super) overrides: Vec<&'a OverridePolicy>,
    /// Stands for all that its work is made from, so that an unchanged one is not rendered.
    pub(super) input: String,
    /// Its work is made from that input, and applied.
    pub(super) is_current: bool,
    pub(super) health: Health,
    /// Its work was made for this template, and not for an earlier one of its name.
    is_of_this_template: bool,
}

impl Copy<'_> {
    pub(super) fn is_down(&self) -> bool {
        self.member.is_none_or(Member::is_down)
    }

    /// It can take over from an old copy.
    pub(super) fn is_ready(&self) -> bool {
        self.is_current && self.health == Health::Healthy
    }

    /// Why it is not healthy, if its agent has said.
    pub(super) fn unhealthy_verdict(&self) -> Option<&health::Health> {
        let verdict = self.work?.health.as_ref().filter(|verdict| verdict.state != State::Healthy);
        verdict.filter(|_| !self.answers().is_null())
    }

    /// What the copy's status says, as far as that can be believed.
    pub(super) fn answers(&self) -> &Value {
        self.work
            .filter(|_| self.is_of_this_template && !self.is_down())
            .map_or(&Value::Null, |work| &work.answers)
    }
}

/// Karmada has three words. An object that serves while it is updated is not `Unhealthy`, which
/// would fail it over.
fn binding_health(template: &Value, verdict: Option<&health::Health>) -> Health {
    let Some(verdict) = verdict else { return Health::Healthy };
    match verdict.state {
        State::Healthy => Health::Healthy,
        State::Progressing if verdict.is_serving && Kind::of(template).runs_once => Health::Healthy,
        State::Progressing if verdict.is_serving => Health::Unknown,
        State::Progressing | State::Failed => Health::Unhealthy,
        State::Unknown => Health::Unknown,
    }
}

/// In the order of the clusters' names. A work of any other cluster is to be deleted.
pub(super) fn of<'a>(draft: &Draft<'a>) -> Vec<Copy<'a>> {
    let (scene, spec, shares) = (draft.scene, &draft.binding.spec, draft.shares());
    let mut wishes = BTreeMap::new();
    let kept = scene
        .works
        .iter()
        .filter(|(_, work)| workload::holds_data(scene.template) && !work.is_terminating);
    wishes.extend(kept.map(|(cluster, _)| {
        (cluster, Wish::Keep("The cluster is no longer chosen, and keeps it for its data."))
    }));
    let moving = &draft.memory.moving;
    wishes.extend(moving.surplus(&shares).map(|cluster| {
        (cluster, Wish::Keep("It is moving away, and stays until the new copies are healthy."))
    }));
    let tasks = &spec.graceful_eviction_tasks;
    wishes.extend(
        tasks
            .iter()
            .filter(|task| !failover::is_direct(task))
            .map(|task| (&task.from_cluster, Wish::Keep("It is being evicted."))),
    );
    let own = match draft.claim {
        None => Wish::Keep("No policy selects the template."),
        _ if draft.is_frozen => Wish::Keep("Its policy is not in force yet."),
        _ if tasks.iter().any(failover::is_direct) => {
            Wish::Keep("It waits for the evicted copy to go.")
        }
        _ => Wish::Write,
    };
    wishes.extend(shares.keys().map(|cluster| (cluster, own)));
    wishes.extend(
        spec.required_by
            .iter()
            .flat_map(|parent| &parent.clusters)
            .map(|cluster| (&cluster.name, Wish::Write)),
    );

    let subject = Subject::of(scene.template);
    let completions = &draft.memory.completions;
    let in_reach: Vec<_> = scene
        .overrides
        .iter()
        .copied()
        .filter(|policy| overrides::may_apply(policy, &subject, None))
        .collect();
    let mut shared = json::digest(&json!([
        json::digest(&scene.contents),
        scene.uid(),
        draft.binding.metadata.name,
        draft.conflict_resolution(),
        spec.preserve_resources_on_deletion
    ]));
    // The copy of a claim or a Job can hardly be changed, so this alone is no reason to write it again.
    let kind = Kind::of(scene.template);
    if !kind.holds_data && !kind.runs_once {
        shared.extend(draft.defaulted.iter().map(String::as_str));
    }
    let copy = |(cluster, wish): (&String, Wish)| {
        let (member, work) =
            (find(scene.members, cluster), scene.works.get(cluster).map(|work| &**work));
        let overrides: Vec<_> = in_reach
            .iter()
            .copied()
            .filter(|policy| overrides::may_apply(policy, &subject, member))
            .collect();
        let rules = |policy: &&OverridePolicy| {
            let matching: Vec<_> = policy
                .spec
                .rules()
                .map(|(target, _)| member.is_some_and(|member| member.matches(target)))
                .collect();
            let mut input = vec![
                json!(policy.metadata.uid),
                json!(policy.metadata.generation),
                json!(matching),
            ];
            // An earlier version altered values in documents, so its works are rendered again.
            if policy.spec.rules().any(|(_, rule)| !rule.field_overrider.is_empty()) {
                input.push("verbatim".into());
            }
            if overrides::is_for_all_images(policy) {
                input.push("all images".into());
            }
            input
        };
        let share = workload::replicas(scene.template).and(shares.get(cluster));
        let replicas = share.map(|share| moving.replicas(cluster, *share));
        let completions = completions.get(cluster).copied();
        let input = json::digest(&json!([
            shared,
            replicas,
            completions,
            overrides.iter().map(rules).collect::<Vec<_>>()
        ]));
        let wish = match wish {
            _ if member.is_none_or(|member| member.is_leaving) => {
                Wish::Keep("The cluster is being removed.")
            }
            _ if member.is_some_and(|member| !member.is_accepted()) => Wish::Keep(NOT_ACCEPTED),
            _ if work.is_some_and(|work| work.is_terminating) => {
                Wish::Keep("An earlier copy is being deleted.")
            }
            Wish::Write if spec.suspension.delivery.covers(cluster) => Wish::Suspend,
            wish => wish,
        };
        let is_applied = work.is_some_and(|work| work.verdict == Some(Ok(())));
        let is_current =
            is_applied && work.is_some_and(|work| work.note.input == input && !work.is_edited());
        let mut copy = Copy {
            cluster: cluster.clone(),
            is_own: shares.contains_key(cluster),
            health: Health::Unknown,
            is_of_this_template: work.is_some_and(|work| work.template_uid == scene.uid()),
            member,
            work,
            wish,
            replicas,
            completions,
            overrides,
            input,
            is_current,
        };
        if is_applied && !copy.answers().is_null() {
            copy.health =
                binding_health(scene.template, work.and_then(|work| work.health.as_ref()));
        }
        copy
    };
    wishes.into_iter().map(copy).collect()
}
