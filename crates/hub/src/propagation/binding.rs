//! The binding that a template should have: its policy's terms, and who depends on it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    Freeform,
    binding::{Dependent, ObjectReference, ResourceBinding, TargetCluster},
    capacity::Capacity,
    interpreter::Operation,
    propagation::{ConflictResolution, Grouping, PropagationPolicy},
};
use towline_control::{Key, json};
use towline_kinds::Kind;
use towline_kinds::{
    dependencies::Dependency,
    interpreter::{ScriptFailure, Workload},
};
use towline_schedule::propagation::{self, Refusal, Shares, Strategy, workload};

use super::{
    contents, defaulted, dependencies,
    id::TemplateId,
    memory::Memory,
    policy_labels::{self, Entry},
    settings,
    snapshot::{Claim, Snapshot, title},
};

pub(super) const FINALIZER: &str = "karmada.io/binding-controller";
const KARMADAS_OTHER_FINALIZER: &str = "karmada.io/cluster-resource-binding-controller";
pub(super) const CONFLICT_RESOLUTION: &str = "work.karmada.io/conflict-resolution";
pub(super) const INVALID_POLICY: &str = "InvalidPolicy";
pub(super) const INTERPRETER_FAILED: &str = "InterpreterFailed";
pub(super) const OVERRIDE_MISSING: &str = "OverrideMissing";
const RULE_IS_GONE: &str = "its replicas were divided, and nothing says any longer how to count them; \
    restore its ResourceInterpreterCustomization, or make its policy Duplicated";

pub(super) struct BindingPlan<'a> {
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) claim: Option<Claim<'a>>,
    /// The binding as it is to be written. Its status is still the stored one.
    pub(super) object: ResourceBinding,
    pub(super) memory: Memory,
    /// JSON Pointers to the fields that the hub's API server filled in.
    pub(super) defaulted: Vec<String>,
    pub(super) workload: Workload,
    pub(super) per_replica: Capacity,
    /// What the template, as it is now, takes along.
    pub(super) dependencies: BTreeSet<Dependency>,
    /// Those that it names in other namespaces, and cannot take along.
    pub(super) foreign_dependencies: BTreeSet<Dependency>,
    /// Why it is not scheduled as its policy says.
    pub(super) refusal: Option<Refusal>,
    /// Its own clusters get neither new works nor changes.
    pub(super) is_frozen: bool,
    /// Why an eviction that is due has not begun.
    pub(super) held_eviction: Option<String>,
    /// Why replicas that are due to be descheduled stay.
    pub(super) held_descheduling: Option<String>,
    /// A sentence on the replicas that this plan deschedules.
    pub(super) descheduled: Option<String>,
    /// When the plan changes by the passing of time alone.
    pub(super) wake: Option<Timestamp>,
}

impl<'a> BindingPlan<'a> {
    /// The stored binding, or a new one, under the terms of the policy that has the template.
    pub(super) fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let template = snapshot.template;
        let object = snapshot.binding.cloned().unwrap_or_else(|| {
            let key = snapshot.id.binding_key(snapshot.is_binding_name_free);
            ResourceBinding { metadata: key.metadata(), ..Default::default() }
        });
        let workload = snapshot.interpreter.workload(template);
        let claim = snapshot.claim();
        let mut memory = Memory::of(&object);
        memory.full_until.retain(|_, until| *until > snapshot.now.as_second());
        memory.has_ended = workload::has_ended(template)
            && !snapshot.surroundings.quotas(&snapshot.id.namespace).is_empty();
        let mut plan = Self {
            defaulted: defaulted::pointers(template, &mut memory.allocated_ports),
            workload: Workload::default(),
            per_replica: Capacity::default(),
            dependencies: BTreeSet::new(),
            foreign_dependencies: BTreeSet::new(),
            is_frozen: claim.is_none(),
            refusal: None,
            held_eviction: None,
            held_descheduling: None,
            descheduled: None,
            wake: None,
            snapshot,
            claim,
            object,
            memory,
        };
        plan.take_workload(workload);
        plan.tie_to_template();
        for entry in policy_labels::of(claim.map(|claim| claim.policy)) {
            entry.set_on(&mut plan.object.metadata);
        }
        let Some(claim) = claim else { return plan };
        plan.follow(claim);
        plan.find_dependencies();
        plan.take_replicas();
        // With no terms, nothing says how its copies may be written.
        plan.is_frozen |= plan.object.spec.placement.is_none();
        // A binding that someone has deleted goes on from its works.
        if snapshot.binding.is_none() {
            let works = snapshot.live_works();
            let clusters =
                works.map(|(cluster, work)| TargetCluster::new(cluster, work.note.replicas));
            plan.object.spec.clusters = clusters.collect();
        }
        plan.count_whole_copies();
        plan
    }

    /// When a kind first gets a count of replicas, each copy that it has is running all of them.
    fn count_whole_copies(&mut self) {
        let interpreter = self.snapshot.interpreter;
        let has_script = [Operation::InterpretReplica, Operation::InterpretComponent]
            .into_iter()
            .any(|operation| interpreter.has(operation));
        if self.is_frozen {
            return;
        }
        let was_counted = self.memory.is_counted;
        self.memory.is_counted = self.workload.replicas.is_some()
            && (has_script || !Kind::of(self.snapshot.template).is_known());
        let spec = &mut self.object.spec;
        if self.memory.is_counted && !was_counted && spec.clusters.iter().all(|it| it.replicas == 0)
        {
            spec.clusters.iter_mut().for_each(|cluster| cluster.replicas = spec.replicas);
        }
    }

    fn take_workload(&mut self, workload: Result<Workload, ScriptFailure>) {
        match workload {
            Ok(workload) => self.workload = workload,
            Err(failure) => {
                let stored = self.object.spec.replicas.unsigned_abs();
                self.workload.replicas = Some(stored).filter(|count| *count > 0);
                self.freeze(INTERPRETER_FAILED, failure.to_string());
            }
        }
        self.per_replica = self.workload.requirements.requests();
    }

    /// Keeps its clusters and their copies as they are.
    pub(super) fn freeze(&mut self, reason: &'static str, message: String) {
        self.refusal = Some(Refusal { reason, message });
        self.is_frozen = true;
    }

    fn tie_to_template(&mut self) {
        let text =
            |field: &str| self.snapshot.template[field].as_str().unwrap_or_default().to_owned();
        let resource = ObjectReference {
            api_version: text("apiVersion"),
            kind: text("kind"),
            namespace: self.snapshot.id.namespace.clone(),
            name: self.snapshot.id.name.clone(),
            uid: self.snapshot.uid().to_owned(),
            resource_version: String::new(),
        };
        self.object.metadata.owner_references = Some(vec![OwnerReference {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            name: resource.name.clone(),
            uid: resource.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }]);
        self.object.spec.resource = resource;
        let finalizers = self.object.finalizers_mut();
        finalizers.retain(|other| other != FINALIZER && other != KARMADAS_OTHER_FINALIZER);
        finalizers.push(FINALIZER.into());
    }

    /// A policy that cannot be followed leaves the last good terms in force.
    fn follow(&mut self, Claim { policy, is_dormant }: Claim<'_>) {
        let exists = |name: &&String| {
            self.snapshot.overrides.iter().any(|other| {
                other.metadata.namespace == policy.metadata.namespace && other.name_any() == **name
            })
        };
        if let Err(problem) = propagation::validate(policy) {
            let message = format!("{} has a mistake in {problem}", title(policy));
            self.refusal.get_or_insert(Refusal { reason: INVALID_POLICY, message });
        } else if let Some(name) = policy.spec.dependent_overrides.iter().find(|it| !exists(it)) {
            let message = format!("{} waits for the override policy {name}", title(policy));
            self.freeze(OVERRIDE_MISSING, message);
        } else if !is_dormant {
            self.take_terms(policy);
        }
    }

    fn take_terms(&mut self, policy: &PropagationPolicy) {
        let given = &policy.spec;
        let spec = &mut self.object.spec;
        spec.placement = Some(given.placement.clone());
        spec.failover = given.failover.clone();
        spec.suspension.delivery = given.suspension.clone();
        spec.conflict_resolution = given.conflict_resolution;
        spec.preserve_resources_on_deletion = given.preserve_resources_on_deletion;
        spec.propagate_deps = given.propagate_deps;
        spec.scheduler_name = given.scheduler_name.clone();
        let class = settings::priority_class(policy).ok().flatten();
        let priority = class.and_then(|class| self.snapshot.surroundings.priority_of_class(&class));
        spec.schedule_priority = priority.map(|it| Freeform::of(&json!({ "priority": it })));
        let affinity = settings::workload_affinity(policy).unwrap_or_default();
        let group = |grouping: Option<Grouping>| {
            let key = grouping?.group_by_label_key;
            Some(format!("{key}={}", json::label(self.snapshot.template, &key)?))
        };
        let groups = json!({ "affinityGroup": group(affinity.affinity), "antiAffinityGroup": group(affinity.anti_affinity) });
        spec.workload_affinity_groups =
            Some(Freeform::of(&json::without_nulls(groups))).filter(|groups| !groups.0.is_empty());
        self.memory.edit = contents::edit_digest(&self.snapshot.contents);
    }

    fn find_dependencies(&mut self) {
        let namespace = &self.snapshot.id.namespace;
        if !self.object.spec.propagate_deps || self.is_frozen || namespace.is_empty() {
            return;
        }
        let found = match self.snapshot.interpreter.dependencies(self.snapshot.template) {
            Ok(found) => found,
            Err(failure) => return self.freeze(INTERPRETER_FAILED, failure.to_string()),
        };
        for mut dependency in found {
            if dependency.namespace.is_empty() || dependency.namespace == *namespace {
                dependency.namespace.clone_from(namespace);
                self.dependencies.insert(dependency);
            } else {
                self.foreign_dependencies.insert(dependency);
            }
        }
    }

    fn take_replicas(&mut self) {
        let spec = &self.object.spec;
        let is_divided =
            spec.placement.as_ref().is_some_and(|it| Strategy::of(it) != Strategy::Duplicated);
        // It would otherwise go whole to every cluster that its policy allows.
        if is_divided && spec.replicas > 0 && self.workload.replicas.is_none() {
            self.freeze(INTERPRETER_FAILED, RULE_IS_GONE.into());
        }
        if self.is_frozen {
            return;
        }
        let Workload { replicas, requirements, components, .. } = &self.workload;
        let spec = &mut self.object.spec;
        spec.replicas = replicas.map_or(0, |count| count.try_into().unwrap_or(i32::MAX));
        spec.replica_requirements = replicas.and_then(|_| requirements.to_stored());
        spec.components = components.iter().map(Freeform::of).collect();
    }

    /// Lists the clusters of every binding whose template takes this one along.
    pub(super) fn follow_parents(&mut self) {
        let snapshot = self.snapshot;
        let namespace = &snapshot.id.namespace;
        let parents = snapshot.parents();
        let spec = &mut self.object.spec;
        let known = &mut self.memory.dependents;
        known.retain(|name, works| {
            (snapshot.is_parent_lingering)(&Key::new(namespace, name), works)
        });
        spec.required_by.retain(|entry| known.contains_key(&entry.name));
        let has_lingering = !spec.required_by.is_empty();
        for &parent in parents {
            let leaving = Memory::of(parent).leaving;
            let clusters = parent.spec.clusters.iter().map(|cluster| &cluster.name).chain(&leaving);
            spec.required_by.push(Dependent {
                name: parent.name_any(),
                namespace: namespace.clone(),
                clusters: clusters.map(|name| TargetCluster::new(name, 0)).collect(),
            });
            let works = TemplateId::of_binding(&Key::of(parent), parent).work_name();
            known.insert(parent.name_any(), works);
        }
        spec.required_by.sort_by(|one, other| one.name.cmp(&other.name));
        // With its last parent gone, it keeps that parent's word on preservation.
        if spec.placement.is_none() && !parents.is_empty() && !has_lingering {
            let overwrite = ConflictResolution::Overwrite;
            let overwrites =
                parents.iter().any(|parent| parent.spec.conflict_resolution == overwrite);
            spec.conflict_resolution =
                if overwrites { overwrite } else { ConflictResolution::Abort };
            spec.preserve_resources_on_deletion =
                parents.iter().any(|parent| parent.spec.preserve_resources_on_deletion);
        }
    }

    /// Whether anything calls for a binding.
    pub(super) fn is_needed(&self) -> bool {
        let spec = &self.object.spec;
        spec.placement.is_some()
            || !spec.clusters.is_empty()
            || !spec.required_by.is_empty()
            || self.claim.is_some_and(|claim| !claim.is_dormant)
    }

    pub(super) fn shares(&self) -> Shares {
        let clusters = self.object.spec.clusters.iter();
        clusters.map(|it| (it.name.clone(), it.replicas.try_into().unwrap_or(0))).collect()
    }

    /// The replicas that each cluster gets beyond those of the stored binding.
    pub(super) fn gains(&self) -> Shares {
        let mut gains = self.shares();
        for had in self.snapshot.binding.iter().flat_map(|stored| &stored.spec.clusters) {
            if let Some(share) = gains.get_mut(&had.name) {
                *share = share.saturating_sub(had.replicas.unsigned_abs());
            }
        }
        gains.retain(|_, gain| *gain > 0);
        gains
    }

    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |other| other.min(time)));
    }

    /// Notes the clusters outside the spec that still have a copy, which needs its dependencies.
    pub(super) fn note_leaving_clusters(&mut self) {
        let shares = self.shares();
        self.memory.leaving.clear();
        if self.object.spec.propagate_deps {
            let clusters = self.snapshot.live_works().map(|(cluster, _)| cluster);
            self.memory.leaving.extend(clusters.filter(|it| !shares.contains_key(*it)).cloned());
        }
    }

    /// Writes the memory and the dependencies into the annotations, once the spec is final. Old
    /// copies still need what an earlier version of the template took along.
    pub(super) fn annotate(&mut self, has_outdated_copies: bool) {
        let mut needed = self.dependencies.clone();
        if has_outdated_copies || self.is_frozen || !self.memory.leaving.is_empty() {
            needed.extend(dependencies::listed(&Key::of(&self.object), &self.object));
        }
        let metadata = &mut self.object.metadata;
        Entry::annotation(dependencies::ANNOTATION, dependencies::to_annotation(&needed))
            .set_on(metadata);
        Entry::annotation(Memory::ANNOTATION, Some(json!(self.memory).to_string()))
            .set_on(metadata);
    }

    pub(super) fn conflict_resolution(&self) -> ConflictResolution {
        match json::annotation(self.snapshot.template, CONFLICT_RESOLUTION) {
            Some("overwrite") => ConflictResolution::Overwrite,
            Some("abort") => ConflictResolution::Abort,
            _ => self.object.spec.conflict_resolution,
        }
    }
}
