//! What follows from the policies as a whole: the kinds to watch, the request for free capacity,
//! and the hub's word on each policy.

use std::{collections::BTreeSet, time::Duration};

use kube::ResourceExt;
use serde_json::json;
use towline_api::propagation::{PROBLEM_ANNOTATION, PropagationPolicy, ResourceSelector};
use towline_control::{Failure, Health, Key, Next, Step};
use towline_schedule::propagation::{self, Strategy};

use super::{
    Propagator,
    id::{GroupKind, TemplateId},
    marks, members,
    templates::Standing,
};

/// A CRD's arrival is no event to us.
const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// Each pass reads every binding, so a burst of changes shares one.
const REST: Duration = Duration::from_millis(100);
/// Karmada's own, which a policy keeps when it is exported from there.
const KARMADAS_FINALIZERS: [&str; 2] = [
    "karmada.io/propagation-policy-controller",
    "karmada.io/cluster-propagation-policy-controller",
];

impl Propagator<'_> {
    pub(super) async fn survey(&self) -> Result<Next, Failure> {
        let (mut kinds, mut needs_room) = (BTreeSet::new(), false);
        self.policies.each(|_, policy| {
            kinds.extend(
                policy
                    .spec
                    .resource_selectors
                    .iter()
                    .map(|selector| GroupKind::new(&selector.api_version, &selector.kind)),
            );
            needs_room |= Strategy::of(&policy.spec.placement).needs_room();
        });
        self.bindings.each(|key, binding| {
            kinds.extend(
                marks::dependencies(key, binding)
                    .into_iter()
                    .chain([TemplateId::of_binding(key, binding)])
                    .map(|id| id.kind),
            );
            needs_room |= binding
                .spec
                .placement
                .as_ref()
                .is_some_and(|placement| Strategy::of(placement).needs_room());
        });
        kinds.retain(|kind| !kind.is_reserved());
        let is_settled = self.templates.follow(&self.fleet.client, kinds).await;
        let (mut outcome, mut has_problems) =
            (members::ask(self.fleet.clusters(), needs_room).await, false);
        for policy in self.policies.both().into_iter().flat_map(|cache| cache.values()) {
            let problem = self.problem(&policy);
            has_problems |=
                problem.as_ref().is_some_and(|problem| problem.contains("cannot watch"));
            outcome = outcome.and(self.mark_policy(&policy, problem).await);
        }
        outcome = outcome.and(self.mark_override_policies().await);
        tokio::time::sleep(REST).await;
        outcome.map(
            |()| if is_settled && !has_problems { Next::Idle } else { Next::After(LOOK_AGAIN) },
        )
    }

    async fn mark_policy(
        &self,
        policy: &PropagationPolicy,
        problem: Option<String>,
    ) -> Result<(), Failure> {
        let (key, (label, id)) = (Key::of(policy), marks::id_label(policy));
        let finalizers: Vec<_> = policy
            .finalizers()
            .iter()
            .filter(|name| !KARMADAS_FINALIZERS.contains(&name.as_str()))
            .collect();
        if policy.labels().contains_key(label)
            && policy.annotations().get(PROBLEM_ANNOTATION) == problem.as_ref()
            && finalizers.len() == policy.finalizers().len()
        {
            return Ok(());
        }
        let patch = json!({ "metadata": { "labels": { label: id }, "annotations": { PROBLEM_ANNOTATION: problem }, "finalizers": finalizers } });
        self.policies
            .of(&key)
            .patch(policy, patch)
            .await
            .map(drop)
            .step(format_args!("mark policy {key}"))
    }

    fn problem(&self, policy: &PropagationPolicy) -> Option<String> {
        let (spec, failover) = (&policy.spec, &policy.spec.failover);
        let manners =
            failover.application.iter().map(|given| &given.manner).chain(&failover.cluster);
        let ignored = [
            ("schedulePriority", spec.schedule_priority.is_some()),
            ("placement.workloadAffinity", spec.placement.workload_affinity.is_some()),
            (
                "statePreservation",
                manners.into_iter().any(|manner| manner.state_preservation.is_some()),
            ),
        ];
        let ignored = ignored
            .into_iter()
            .filter(|field| field.1)
            .map(|(field, _)| format!("{field} is not acted on"));
        let of_kinds = spec
            .resource_selectors
            .iter()
            .filter_map(|selector| self.selector_problem(policy, selector));
        let (placement, members) = (&spec.placement, self.members.all());
        let affinities = placement
            .cluster_affinities
            .iter()
            .map(|term| &term.own.affinity)
            .chain(&placement.cluster_affinity);
        let unknown = affinities
            .flat_map(|affinity| &affinity.cluster_names)
            .filter(|name| propagation::find(&members, name).is_none());
        let of_kinds = of_kinds.chain(unknown.map(|name| format!("there is no cluster {name}")));
        let all: Vec<_> = propagation::check(policy)
            .err()
            .into_iter()
            .chain(of_kinds)
            .chain(ignored)
            .take(5)
            .collect();
        (!all.is_empty()).then(|| towline_api::abridge(&all.join("; "), 1024))
    }

    fn selector_problem(
        &self,
        policy: &PropagationPolicy,
        ResourceSelector { api_version, kind, .. }: &ResourceSelector,
    ) -> Option<String> {
        let group_kind = GroupKind::new(api_version, kind);
        if group_kind.is_reserved() {
            return Some(format!("{kind} is never propagated"));
        }
        Some(match self.templates.standing(&group_kind)? {
            Standing::NotServed => {
                format!("the hub has no objects of kind {kind} in {api_version}")
            }
            Standing::Unknown(cause) => format!("the hub cannot look up {api_version}: {cause}"),
            Standing::Watched(watched) => {
                match (watched.served.api_version(), &*watched.cache.health().borrow()) {
                    (preferred, _) if preferred != *api_version => format!(
                        "{kind} is propagated as {preferred}, so a selector for {api_version} matches nothing"
                    ),
                    _ if !watched.served.is_namespaced && policy.metadata.namespace.is_some() => {
                        format!("{kind} has no namespace, so it needs a ClusterPropagationPolicy")
                    }
                    (_, Health::Failing(error)) if error.status().is_some() => {
                        format!("the hub cannot watch {kind}: {error}")
                    }
                    _ => return None,
                }
            }
        })
    }
}
