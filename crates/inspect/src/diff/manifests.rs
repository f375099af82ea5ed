//! Reads the manifests of works as an agent would.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use kube::{api::ApiResource, core::GroupVersionKind};
use serde_json::Value;
use towline_api::{
    json::group,
    work::{ManifestWorkSpec, ResourceIdentifier, UpdateStrategyType},
};
use towline_control::{Key, discovery::Served};
use towline_hub::WorkChange;

pub(super) type Manifests = BTreeMap<ResourceIdentifier, Manifest>;

#[derive(Clone)]
pub(super) struct Manifest {
    pub(super) object: Rc<Value>,
    pub(super) strategy: UpdateStrategyType,
}

impl Manifest {
    pub(super) fn is_read_only(&self) -> bool {
        self.strategy == UpdateStrategyType::ReadOnly
    }
}

/// A rollout's clusters share their specs, so this parses each spec only once.
pub(super) struct Parser<'a> {
    kinds: &'a [Served],
    parsed: HashMap<*const ManifestWorkSpec, Rc<Manifests>>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(kinds: &'a [Served]) -> Self {
        Self { kinds, parsed: HashMap::new() }
    }

    /// A work that does not exist has no manifests.
    pub(super) fn parse(&mut self, spec: Option<&Arc<ManifestWorkSpec>>) -> Rc<Manifests> {
        let Some(spec) = spec else { return Rc::default() };
        let entry = self.parsed.entry(Arc::as_ptr(spec));
        entry.or_insert_with(|| Rc::new(parse(spec, self.kinds))).clone()
    }
}

fn parse(spec: &ManifestWorkSpec, kinds: &[Served]) -> Manifests {
    let mut manifests = Manifests::new();
    for object in spec.workload.manifests.iter().filter_map(|manifest| manifest.parse().ok()) {
        let id = identifier(&object, kinds);
        let strategy = strategy(spec, &id);
        manifests.insert(id, Manifest { object: Rc::new(object), strategy });
    }
    manifests
}

fn strategy(spec: &ManifestWorkSpec, id: &ResourceIdentifier) -> UpdateStrategyType {
    let mut configs =
        spec.manifest_configs.iter().filter(|config| config.resource_identifier.selects(id));
    match configs.find_map(|config| config.update_strategy.as_ref()) {
        Some(strategy) if !strategy.is_guarded() => strategy.type_,
        _ => UpdateStrategyType::default(),
    }
}

/// The plural of a kind that the hub lacks is guessed. A wrong guess misses an orphaning rule, and
/// so errs towards showing a removal.
fn identifier(object: &Value, kinds: &[Served]) -> ResourceIdentifier {
    let group = group(object);
    let kind = object["kind"].as_str().unwrap_or_default();
    let Key { mut namespace, name } = Key::of_json(object);
    let resource = match kinds.iter().find(|served| served.group == group && served.kind == kind) {
        Some(served) => {
            if !served.is_namespaced {
                namespace.clear();
            }
            served.plural.clone()
        }
        None => ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", kind)).plural,
    };
    ResourceIdentifier { group: group.into(), resource, namespace, name }
}

/// Why a cluster would refuse the object, if the hub's kinds show that it would.
pub(super) fn mistake(object: &Value, kinds: &[Served]) -> Option<&'static str> {
    let group = group(object);
    let in_group = || kinds.iter().filter(|served| served.group == group);
    if let Some(served) = in_group().find(|served| object["kind"] == *served.kind) {
        let lacks_namespace = served.is_namespaced && Key::of_json(object).namespace.is_empty();
        return lacks_namespace.then_some("it needs metadata.namespace");
    }
    // A custom kind or a group that the hub lacks may still exist on the cluster.
    let is_built_in =
        in_group().next().is_some() && !group.trim_end_matches(".k8s.io").contains('.');
    is_built_in.then_some("Kubernetes has no such kind")
}

/// The API groups of all the works' manifests.
pub(super) fn api_groups(works: &[WorkChange]) -> BTreeSet<String> {
    let specs = works.iter().flat_map(|work| work.before.iter().chain(&work.after));
    let distinct: HashMap<_, _> = specs.map(|spec| (Arc::as_ptr(spec), spec)).collect();
    let manifests = distinct.into_values().flat_map(|spec| &spec.workload.manifests);
    let objects = manifests.filter_map(|manifest| manifest.parse().ok());
    objects.map(|object| group(&object).to_owned()).collect()
}
