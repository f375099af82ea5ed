//! The binding that a template should have: its policy's terms, and who depends on it.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    Freeform,
    binding::{Dependent, ObjectReference, ResourceBinding, TargetCluster},
    propagation::{ConflictResolution, PropagationPolicy},
    room::Room,
};
use towline_control::{Key, json};
use towline_schedule::propagation::{self, Refusal, dependencies, workload};

use super::{
    id::{GroupKind, TemplateId},
    marks::{self, DEPENDENCIES, FINALIZER, MEMORY, Memory},
    scene::{Claim, Scene, title},
    works::Work,
};

pub(super) struct Draft<'a> {
    pub(super) scene: &'a Scene<'a>,
    pub(super) claim: Option<Claim<'a>>,
    pub(super) binding: ResourceBinding,
    pub(super) memory: Memory,
    /// From [`Scene::defaulted`].
    pub(super) defaulted: Vec<String>,
    pub(super) per_replica: Room,
    /// Why it is not scheduled as its policy says.
    pub(super) refusal: Option<Refusal>,
    /// Its own clusters get neither new works nor changes.
    pub(super) is_frozen: bool,
    /// Why an eviction that is due has not begun.
    pub(super) held_eviction: Option<String>,
    pub(super) wake: Option<Timestamp>,
}

impl<'a> Draft<'a> {
    /// `key` is for a new one.
    pub(super) fn new(scene: &'a Scene<'a>, claim: Option<Claim<'a>>, key: &Key) -> Self {
        let binding = scene
            .binding
            .cloned()
            .unwrap_or_else(|| ResourceBinding { metadata: key.metadata(), ..Default::default() });
        let pod =
            workload::pod_spec(scene.template).and_then(|pointer| scene.template.pointer(pointer));
        let mut memory = Memory::of(&binding);
        let mut draft = Self {
            defaulted: scene.defaulted(&mut memory.allocated_ports),
            memory,
            per_replica: pod.map(Room::of_pod).unwrap_or_default(),
            is_frozen: claim.is_none(),
            refusal: None,
            held_eviction: None,
            wake: None,
            scene,
            claim,
            binding,
        };
        draft.tie_to_template();
        for (field, key, value) in marks::claim(claim.map(|claim| claim.policy)) {
            marks::set(&mut draft.binding.metadata, field, key, value);
        }
        if let Some(Claim { policy, is_dormant }) = claim {
            draft.follow(policy, is_dormant);
            // With no terms, nothing says how its copies may be written.
            draft.is_frozen |= draft.binding.spec.placement.is_none();
            // A binding that someone has deleted goes on from its works.
            if scene.binding.is_none() {
                let kept = scene.works.iter().filter(|(_, work)| !work.is_terminating);
                draft.binding.spec.clusters = kept
                    .map(|(cluster, work)| TargetCluster::new(cluster, work.note.replicas))
                    .collect();
            }
        }
        draft.resume_move();
        draft
    }

    fn tie_to_template(&mut self) {
        let (template, metadata) = (self.scene.template, &mut self.binding.metadata);
        let [api_version, kind] = ["apiVersion", "kind"]
            .map(|field| template[field].as_str().unwrap_or_default().to_owned());
        let (TemplateId { namespace, name, .. }, uid) =
            (self.scene.id.clone(), self.scene.uid().to_owned());
        let owner = OwnerReference {
            api_version: api_version.clone(),
            kind: kind.clone(),
            name: name.clone(),
            uid: uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        metadata.owner_references = Some(vec![owner]);
        metadata.finalizers.get_or_insert_default().retain(|other| {
            other != FINALIZER && other != "karmada.io/cluster-resource-binding-controller"
        });
        metadata.finalizers.get_or_insert_default().push(FINALIZER.into());
        self.binding.spec.resource = ObjectReference {
            api_version,
            kind,
            namespace,
            name,
            uid,
            resource_version: String::new(),
        };
    }

    /// A policy that cannot be followed leaves the last good terms in force.
    fn follow(&mut self, policy: &PropagationPolicy, is_dormant: bool) {
        let (scene, given) = (self.scene, &policy.spec);
        let exists = |name: &&String| {
            scene.overrides.iter().any(|other| {
                other.metadata.namespace == policy.metadata.namespace && other.name_any() == **name
            })
        };
        if let Err(problem) = propagation::check(policy) {
            self.refusal = Some(Refusal {
                reason: "InvalidPolicy",
                message: format!("{} has a mistake in {problem}", title(policy)),
            });
        } else if let Some(name) = given.dependent_overrides.iter().find(|name| !exists(name)) {
            self.refusal = Some(Refusal {
                reason: "OverrideMissing",
                message: format!("{} waits for the override policy {name}", title(policy)),
            });
            self.is_frozen = true;
            return;
        } else if !is_dormant {
            let spec = &mut self.binding.spec;
            (spec.placement, spec.failover, spec.suspension.delivery) =
                (Some(given.placement.clone()), given.failover.clone(), given.suspension.clone());
            (spec.conflict_resolution, spec.preserve_resources_on_deletion) =
                (given.conflict_resolution, given.preserve_resources_on_deletion);
            (spec.propagate_deps, spec.scheduler_name) =
                (given.propagate_deps, given.scheduler_name.clone());
            self.memory.edit = marks::edit_digest(&scene.contents);
        }
        let (spec, replicas) = (&mut self.binding.spec, workload::replicas(scene.template));
        spec.replicas = replicas.map_or(0, |count| count.try_into().unwrap_or(i32::MAX));
        let asked = self
            .per_replica
            .quantities()
            .filter(|(name, _)| *name != "pods")
            .map(|(name, amount)| (name.to_owned(), amount.into()));
        let asked = Some(asked.collect::<serde_json::Map<_, _>>())
            .filter(|asked| replicas.is_some() && !asked.is_empty());
        spec.replica_requirements = asked.map(|asked| {
            Freeform([("resourceRequest".to_owned(), asked.into())].into_iter().collect())
        });
    }

    /// `parents` are the bindings that list this template. `lives_on` says whether works of a name remain,
    /// as they do for a moment when someone deletes a binding that the hub then makes again.
    pub(super) fn serve(
        &mut self,
        parents: &[&ResourceBinding],
        lives_on: impl Fn(&Key, &str) -> bool,
    ) {
        let (spec, namespace) = (&mut self.binding.spec, &self.scene.id.namespace);
        let known = &mut self.memory.dependents;
        known.retain(|name, works| lives_on(&Key::new(namespace, name), works));
        spec.required_by.retain(|entry| known.contains_key(&entry.name));
        let has_lingering = !spec.required_by.is_empty();
        for parent in parents {
            let leaving = Memory::of(parent).leaving;
            let clusters = parent
                .spec
                .clusters
                .iter()
                .map(|cluster| &cluster.name)
                .chain(&leaving)
                .map(|name| TargetCluster::new(name, 0))
                .collect();
            spec.required_by.push(Dependent {
                name: parent.name_any(),
                namespace: namespace.clone(),
                clusters,
            });
            known.insert(
                parent.name_any(),
                TemplateId::of_binding(&Key::of(*parent), parent).work_name(),
            );
        }
        spec.required_by.sort_by(|one, other| one.name.cmp(&other.name));
        // With its last parent gone, it keeps that parent's word on preservation.
        if spec.placement.is_none() && !parents.is_empty() && !has_lingering {
            let overwrites = parents
                .iter()
                .any(|parent| parent.spec.conflict_resolution == ConflictResolution::Overwrite);
            spec.conflict_resolution =
                if overwrites { ConflictResolution::Overwrite } else { ConflictResolution::Abort };
            spec.preserve_resources_on_deletion =
                parents.iter().any(|parent| parent.spec.preserve_resources_on_deletion);
        }
    }

    /// Whether anything calls for a binding.
    pub(super) fn is_needed(&self) -> bool {
        let spec = &self.binding.spec;
        spec.placement.is_some()
            || !spec.clusters.is_empty()
            || !spec.required_by.is_empty()
            || self.claim.is_some_and(|claim| !claim.is_dormant)
    }

    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |other| other.min(time)));
    }

    /// Writes the annotations, once the spec is final.
    pub(super) fn finish(&mut self, has_old_copies: bool) {
        self.memory.shares_digest = self.shares_digest();
        let (key, spec) = (Key::of(&self.binding), &self.binding.spec);
        let is_leaving = |(cluster, work): &(&String, &Arc<Work>)| {
            spec.propagate_deps
                && !work.is_terminating
                && spec.clusters.binary_search_by_key(cluster, |own| &own.name).is_err()
        };
        self.memory.leaving = self
            .scene
            .works
            .iter()
            .filter(is_leaving)
            .map(|(cluster, _)| cluster.clone())
            .collect();
        let has_old_copies = has_old_copies || self.is_frozen || !self.memory.leaving.is_empty();
        let mut needed: BTreeSet<_> = marks::dependencies(&key, &self.binding)
            .into_iter()
            .filter(|_| has_old_copies)
            .collect();
        needed.extend(self.dependencies());
        let metadata = &mut self.binding.metadata;
        marks::set(metadata, "annotations", DEPENDENCIES, marks::list_dependencies(needed.iter()));
        marks::set(metadata, "annotations", MEMORY, Some(json!(self.memory).to_string()));
    }

    /// What the template, as it is now, takes along.
    pub(super) fn dependencies(&self) -> Vec<TemplateId> {
        let namespace = &self.scene.id.namespace;
        if !self.binding.spec.propagate_deps || self.is_frozen || namespace.is_empty() {
            return Vec::new();
        }
        let id =
            |(kind, name)| TemplateId::new(&GroupKind::new("v1", kind), &Key::new(namespace, name));
        dependencies::of(self.scene.template).into_iter().map(id).collect()
    }

    pub(super) fn conflict_resolution(&self) -> ConflictResolution {
        match json::annotation(self.scene.template, super::render::CONFLICT_RESOLUTION) {
            Some("overwrite") => ConflictResolution::Overwrite,
            Some("abort") => ConflictResolution::Abort,
            _ => self.binding.spec.conflict_resolution,
        }
    }
}
