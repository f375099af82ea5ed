//! The spec of one part: its manifests, and OCM's options in place of an application's annotations.

use std::collections::{BTreeSet, HashMap};

use kube::{api::ApiResource, core::GroupVersionKind};
use towline_api::work::{
    DeletePolicy, ManifestConfig, ManifestWorkSpec, ResourceIdentifier, ServerSideApply,
    UpdateStrategy, UpdateStrategyType,
};
use towline_application::object::{ObjectId, RunOn};

use super::{object::Object, stored::StoredPart};
use crate::work::health_rules;

pub(in crate::rollout) struct Options<'a> {
    pub(in crate::rollout) template: &'a ManifestWorkSpec,
    /// CRDs, volume claims and Namespaces stay.
    pub(in crate::rollout) keeps_data: bool,
    /// OCM's own way to update sends whole objects, which the server refuses for many kinds.
    pub(in crate::rollout) applies_server_side: bool,
}

/// The plurals that an application's CRDs give their kinds, by group and kind.
#[derive(Default)]
pub(in crate::rollout) struct Plurals(HashMap<(String, String), String>);

impl Plurals {
    pub(super) fn of(objects: &[Object]) -> Self {
        let defined = |object: &Object| {
            let spec = object.manifest.parse().ok()?["spec"].take();
            let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
            Some((
                (text(&spec["group"])?, text(&spec["names"]["kind"])?),
                text(&spec["names"]["plural"])?,
            ))
        };
        Self(objects.iter().filter(|object| object.id.is_crd()).filter_map(defined).collect())
    }

    /// The plural of any other custom kind is guessed, as kubectl does.
    pub(in crate::rollout) fn identifier(&self, id: &ObjectId) -> ResourceIdentifier {
        let resource = match self.0.get(&(id.group.clone(), id.kind.clone())) {
            Some(plural) => plural.clone(),
            None => ApiResource::from_gvk(&GroupVersionKind::gvk(&id.group, "", &id.kind)).plural,
        };
        ResourceIdentifier {
            group: id.group.clone(),
            resource,
            namespace: id.key.namespace.clone(),
            name: id.key.name.clone(),
        }
    }
}

pub(super) fn of_part(
    objects: &[Object],
    plurals: &Plurals,
    options: &Options<'_>,
) -> ManifestWorkSpec {
    let mut spec = options.template.clone();
    spec.workload.manifests = objects.iter().map(|object| object.manifest.clone()).collect();
    let mut staying = Vec::new();
    let mut resources = BTreeSet::new();
    for object in objects.iter().filter(|object| !object.id.key.name.is_empty()) {
        let id = plurals.identifier(&object.id);
        if object.lifecycle.is_kept || (options.keeps_data && object.id.holds_data()) {
            staying.push(id.clone());
        }
        if object.is_replaced_job() || object.lifecycle.run_on == Some(RunOn::Install) {
            spec.manifest_configs.push(config(id, UpdateStrategyType::CreateOnly));
        } else if options.applies_server_side {
            resources.insert(ResourceIdentifier { namespace: "*".into(), name: "*".into(), ..id });
        }
    }
    spec.manifest_configs
        .extend(resources.into_iter().map(|all| config(all, UpdateStrategyType::ServerSideApply)));
    orphan(&mut spec, staying);
    health_rules::with_rules(&spec)
}

fn config(resource_identifier: ResourceIdentifier, type_: UpdateStrategyType) -> ManifestConfig {
    let forced = ServerSideApply { force: true, ..ServerSideApply::default() };
    let server_side_apply = (type_ == UpdateStrategyType::ServerSideApply).then_some(forced);
    ManifestConfig {
        resource_identifier,
        update_strategy: Some(UpdateStrategy { type_, server_side_apply }),
        feedback_rules: Vec::new(),
        feedback_scrape_type: Default::default(),
        condition_rules: Vec::new(),
    }
}

/// Adds orphaning rules to whatever the spec orphans already.
pub(in crate::rollout) fn orphan(spec: &mut ManifestWorkSpec, objects: Vec<ResourceIdentifier>) {
    if objects.is_empty() {
        return;
    }
    let option = spec.delete_option.get_or_insert_default();
    if option.propagation_policy == DeletePolicy::Foreground {
        option.propagation_policy = DeletePolicy::SelectivelyOrphan;
        option.selectively_orphans = None;
    }
    option.selectively_orphans.get_or_insert_default().orphaning_rules.extend(objects);
}

/// A part's rules without those that are there only to keep data.
pub(in crate::rollout) fn orphaning_rules_for_purge(
    part: &StoredPart,
) -> Option<Vec<ResourceIdentifier>> {
    let mut rules =
        part.delete_option.as_ref()?.selectively_orphans.as_ref()?.orphaning_rules.clone();
    let objects = part.objects.iter().map(|one| &one.object);
    let data = objects.filter(|object| object.id.holds_data() && !object.lifecycle.is_kept);
    let purged: BTreeSet<_> =
        data.map(|object| Plurals::default().identifier(&object.id)).collect();
    rules.retain(|rule| !purged.contains(rule));
    Some(rules)
}
