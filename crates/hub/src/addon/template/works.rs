//! Packs an add-on's manifests into works.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::Value;
use towline_api::work::{
    DeleteOption, DeletePolicy, FeedbackRule, FeedbackType, Manifest, ManifestConfig,
    ManifestWorkSpec, ResourceIdentifier, SelectiveOrphans, Workload,
};
use towline_control::{Key, json};
use towline_kinds::{Kind, workload::built_in};

use super::Template;
use crate::{
    addon::work::{self, Work, manifest_id},
    work::health_rules,
};

const ORPHAN_ANNOTATION: &str = "addon.open-cluster-management.io/deletion-orphan";
/// New manifests go into another work once one has this many bytes of them.
const FULL_WORK_BYTES: usize = 409_600;

/// The works by name. A manifest stays in the work that has it, since a move could delete its object.
pub(in crate::addon) fn deploy_specs(
    template: &Template<'_>,
    manifests: &[Value],
    stored: &[(Key, Arc<Work>)],
) -> serde_json::Result<BTreeMap<String, ManifestWorkSpec>> {
    let mut homes = HashMap::new();
    for (key, work) in stored {
        homes.extend(work.manifest_ids.iter().map(|id| (*id, &key.name)));
    }
    let mut parts = BTreeMap::<String, (usize, Vec<(usize, &Value)>)>::new();
    let (placed, new): (Vec<_>, Vec<_>) =
        manifests.iter().enumerate().partition(|(_, it)| homes.contains_key(&manifest_id(it)));
    for (position, manifest) in placed.into_iter().chain(new) {
        let size = manifest.to_string().len();
        let has_room = |name: &String| {
            parts.get(name).is_none_or(|(bytes, _)| bytes + size <= FULL_WORK_BYTES)
        };
        let name = match homes.get(&manifest_id(manifest)) {
            Some(home) => (*home).clone(),
            None => {
                let mut names = (0..).map(|index| work::deploy_name(&template.addon.name, index));
                names.find(has_room).unwrap_or_default()
            }
        };
        let (bytes, members) = parts.entry(name).or_default();
        *bytes += size;
        members.push((position, manifest));
    }
    let mut specs = BTreeMap::new();
    for (name, (_, mut members)) in parts {
        members.sort_by_key(|(position, _)| *position);
        let members: Vec<_> = members.into_iter().map(|(_, manifest)| manifest).collect();
        let before =
            stored.iter().find(|(key, _)| key.name == name).map(|(_, work)| &*work.orphaned);
        let mut spec = spec(template, &members, &["Deployment", "DaemonSet"])?;
        spec.delete_option = delete_option(&members, before.unwrap_or_default());
        specs.insert(name, spec);
    }
    Ok(specs)
}

pub(in crate::addon) fn hook_spec(
    template: &Template<'_>,
    hooks: &[Value],
) -> serde_json::Result<ManifestWorkSpec> {
    let hooks: Vec<_> = hooks.iter().collect();
    let spec = spec(template, &hooks, &["Job", "Pod"])?;
    Ok(ManifestWorkSpec { delete_option: delete_option(&hooks, &[]), ..spec })
}

/// The objects of the `probed` kinds report their well-known status.
fn spec(
    template: &Template<'_>,
    manifests: &[&Value],
    probed: &[&str],
) -> serde_json::Result<ManifestWorkSpec> {
    let mut configs = template.spec.agent_spec.manifest_configs.clone();
    if let Some(namespace) = template.stated_namespace() {
        let namespaced =
            configs.iter_mut().filter(|it| !it.resource_identifier.namespace.is_empty());
        namespaced.for_each(|config| config.resource_identifier.namespace = namespace.into());
    }
    // The agent warns of an entry that is about no object of its work.
    let ids: Vec<_> = manifests.iter().flat_map(|manifest| identifiers(manifest)).collect();
    configs.retain(|config| {
        let pattern = &config.resource_identifier;
        let with_its_plural = |id: &ResourceIdentifier| ResourceIdentifier {
            resource: pattern.resource.clone(),
            ..id.clone()
        };
        ids.iter().any(|id| pattern.selects(&with_its_plural(id)))
    });
    for manifest in manifests.iter().filter(|manifest| probed.contains(&built_in(manifest))) {
        for id in identifiers(manifest) {
            add_feedback(&mut configs, id);
        }
    }
    let manifests =
        manifests.iter().map(|manifest| Manifest::new(manifest)).collect::<Result<_, _>>()?;
    let workload = Workload { manifests };
    Ok(health_rules::with_rules(&ManifestWorkSpec {
        workload,
        manifest_configs: configs,
        ..Default::default()
    }))
}

/// Only the first entry with feedback rules counts for an object, so the rule joins the user's.
fn add_feedback(configs: &mut Vec<ManifestConfig>, id: ResourceIdentifier) {
    let rule = FeedbackRule { type_: FeedbackType::WellKnownStatus, json_paths: Vec::new() };
    let has_rules = |it: &&mut ManifestConfig| {
        it.resource_identifier.selects(&id) && !it.feedback_rules.is_empty()
    };
    match configs.iter_mut().find(has_rules) {
        Some(config) if config.feedback_rules.contains(&rule) => {}
        Some(config) => config.feedback_rules.push(rule),
        None => configs.push(ManifestConfig {
            resource_identifier: id,
            update_strategy: None,
            feedback_rules: vec![rule],
            feedback_scrape_type: Default::default(),
            condition_rules: Vec::new(),
        }),
    }
}

/// An object that has left the template keeps its rule from `before`, and so stays on the cluster.
fn delete_option(manifests: &[&Value], before: &[ResourceIdentifier]) -> Option<DeleteOption> {
    let mut rules: BTreeSet<_> = before.iter().cloned().collect();
    for manifest in manifests {
        for id in identifiers(manifest) {
            if json::annotation(manifest, ORPHAN_ANNOTATION).is_some() {
                rules.insert(id);
            } else {
                rules.remove(&id);
            }
        }
    }
    (!rules.is_empty()).then(|| DeleteOption {
        propagation_policy: DeletePolicy::SelectivelyOrphan,
        selectively_orphans: Some(SelectiveOrphans {
            orphaning_rules: rules.into_iter().collect(),
        }),
        ttl_seconds_after_finished: None,
    })
}

/// Only the cluster knows the plural of a kind that our table lacks, so that gets each likely one.
fn identifiers(manifest: &Value) -> Vec<ResourceIdentifier> {
    let lower = manifest["kind"].as_str().unwrap_or_default().to_lowercase();
    let plurals = match (Kind::of(manifest).plural, lower.strip_suffix('y')) {
        ("", Some(stem)) => vec![format!("{stem}ies"), format!("{lower}s")],
        ("", _) if lower.ends_with(['s', 'x', 'h', 'z']) => {
            vec![format!("{lower}es"), format!("{lower}s"), lower.clone()]
        }
        ("", _) => vec![format!("{lower}s")],
        (known, _) => vec![known.to_owned()],
    };
    let group = json::group(manifest);
    let Key { namespace, name } = Key::of_json(manifest);
    let identifier = |resource| ResourceIdentifier {
        group: group.into(),
        resource,
        namespace: namespace.clone(),
        name: name.clone(),
    };
    plurals.into_iter().map(identifier).collect()
}
