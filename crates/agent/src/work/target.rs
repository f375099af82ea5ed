//! A manifest, resolved to the object that it stands for and the options that apply to it.

use serde_json::Value;
use towline_api::{
    work::{
        ConditionRule, FeedbackRule, Manifest, ManifestWorkSpec, ResourceIdentifier,
        UpdateStrategy, UpdateStrategyType,
    },
    work_status::{AppliedResource, ResourceMeta},
};
use towline_control::{Key, json};
use towline_kinds::Kind;

use super::kinds::Kinds;

pub(super) struct Target<'a> {
    pub(super) meta: ResourceMeta,
    pub(super) kind: &'static Kind,
    pub(super) manifest: Value,
    /// Why the manifest names no object that this cluster could hold.
    pub(super) problem: Option<Problem>,
    pub(super) options: ManifestOptions<'a>,
}

pub(super) enum Problem {
    /// Lasts until the work is edited.
    Invalid(String),
    /// May pass, as when a CRD arrives.
    NotServed(String),
}

#[derive(Default)]
pub(super) struct ManifestOptions<'a> {
    pub(super) strategy: UpdateStrategy,
    pub(super) feedback: &'a [FeedbackRule],
    pub(super) rules: &'a [ConditionRule],
    pub(super) orphan: bool,
    pub(super) is_guarded: bool,
}

impl<'a> Target<'a> {
    pub(super) async fn resolve(
        kinds: &Kinds,
        spec: &'a ManifestWorkSpec,
        ordinal: i32,
        manifest: &Manifest,
    ) -> Self {
        let manifest = manifest.parse().unwrap_or_default();
        let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let Key { namespace, name } = Key::of_json(&manifest);
        let kind = manifest["kind"].as_str().unwrap_or_default().to_owned();
        let mut meta = ResourceMeta {
            ordinal,
            group: group.into(),
            version: version.into(),
            kind,
            namespace,
            name,
            resource: String::new(),
        };
        let problem = match kinds.find(group, version, &meta.kind).await {
            _ if meta.name.is_empty() => {
                Some(Problem::Invalid("the manifest has no metadata.name".into()))
            }
            Err(error) => {
                Some(Problem::NotServed(format!("cannot look up {api_version}: {error}")))
            }
            Ok(None) => Some(Problem::NotServed(format!(
                "the cluster serves no kind {} in {api_version}",
                meta.kind
            ))),
            Ok(Some(kind)) => {
                meta.resource = kind.plural;
                if !kind.namespaced {
                    meta.namespace.clear();
                }
                (kind.namespaced && meta.namespace.is_empty())
                    .then(|| Problem::Invalid(format!("a {} needs metadata.namespace", meta.kind)))
            }
        };
        Self {
            options: options(spec, &identifier(&meta)),
            kind: Kind::of(&manifest),
            meta,
            manifest,
            problem,
        }
    }

    pub(super) fn id(&self) -> ResourceIdentifier {
        identifier(&self.meta)
    }

    pub(super) fn key(&self) -> Key {
        Key::new(&self.meta.namespace, &self.meta.name)
    }

    pub(super) fn entry(&self, uid: &str) -> AppliedResource {
        let ResourceMeta { group, version, resource, namespace, name, .. } = self.meta.clone();
        AppliedResource { group, version, resource, namespace, name, uid: uid.to_owned() }
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.options.strategy.type_ == UpdateStrategyType::ReadOnly
    }

    /// Whether this is a CRD that defines the kind of `other`.
    pub(super) fn defines(&self, other: &ResourceMeta) -> bool {
        let spec = &self.manifest["spec"];
        self.meta.kind == "CustomResourceDefinition"
            && spec["group"] == *other.group
            && spec["names"]["kind"] == *other.kind
    }

    /// Whether a recorded object may be the one that this manifest means. With a mistyped kind or
    /// a missing namespace we cannot tell, and doubt keeps the object.
    pub(super) fn may_mean(&self, entry: &AppliedResource) -> bool {
        let namespace = json::metadata(&self.manifest, "namespace").to_owned();
        self.problem.is_some()
            && ResourceIdentifier { namespace, ..self.id() }.may_mean(&entry.identifier())
    }
}

fn identifier(meta: &ResourceMeta) -> ResourceIdentifier {
    let ResourceMeta { group, resource, namespace, name, .. } = meta.clone();
    ResourceIdentifier { group, resource, namespace, name }
}

/// Each option comes from the first matching entry that sets it.
pub(super) fn options<'a>(
    spec: &'a ManifestWorkSpec,
    id: &ResourceIdentifier,
) -> ManifestOptions<'a> {
    let configs =
        || spec.manifest_configs.iter().filter(|config| config.resource_identifier.selects(id));
    let strategy = configs().find_map(|config| config.update_strategy.clone());
    ManifestOptions {
        is_guarded: strategy.as_ref().is_some_and(UpdateStrategy::is_guarded),
        strategy: strategy.filter(|strategy| !strategy.is_guarded()).unwrap_or_default(),
        feedback: configs()
            .map(|config| &*config.feedback_rules)
            .find(|rules| !rules.is_empty())
            .unwrap_or_default(),
        rules: configs()
            .map(|config| &*config.condition_rules)
            .find(|rules| !rules.is_empty())
            .unwrap_or_default(),
        orphan: spec.orphans(id),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_option_comes_from_the_first_entry_that_sets_it() {
        let id = |name: &str| json!({"resource": "configmaps", "namespace": "n", "name": name});
        let spec: ManifestWorkSpec = serde_json::from_value(json!({
            "deleteOption": {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": [id("*"), id("kept")]}},
            "manifestConfigs": [
                {"resourceIdentifier": id("web"), "feedbackRules": [{"type": "WellKnownStatus"}]},
                {"resourceIdentifier": id("*"), "updateStrategy": {"type": "CreateOnly"}, "feedbackRules": [{"type": "JSONPaths"}]},
                {"resourceIdentifier": id("web"), "updateStrategy": {"type": "ReadOnly"}},
            ],
        }))
        .unwrap();
        let of = |name| options(&spec, &serde_json::from_value(id(name)).unwrap());
        assert_eq!(of("web").strategy.type_, UpdateStrategyType::CreateOnly);
        assert_eq!(of("web").feedback, spec.manifest_configs[0].feedback_rules);
        assert_eq!((of("web").orphan, of("kept").orphan), (false, true));
    }
}
