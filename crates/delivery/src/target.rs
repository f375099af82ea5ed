//! A manifest, resolved to the object that it stands for and the options that apply to it.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_api::{
    work::{
        ConditionRule, FeedbackRule, Manifest, ManifestWorkSpec, ResourceIdentifier,
        UpdateStrategy, UpdateStrategyType,
    },
    work_extension::Interpretation,
    work_status::{AppliedResource, ResourceMeta},
};
use towline_application::object::{Lifecycle, RunOn};
use towline_control::{Key, json};
use towline_kinds::Kind;

use crate::cluster::discovery::Discovery;

pub(crate) struct Target<'a> {
    /// The manifest's place in the spec.
    pub(crate) index: usize,
    pub(crate) meta: ResourceMeta,
    pub(crate) kind: &'static Kind,
    /// It stays text, since the trees of a large work's manifests would take many times its size.
    text: Manifest,
    /// As the manifest has it, which a kind with no namespace ignores.
    stated_namespace: String,
    /// For a CRD, the group and the kind that it defines.
    defined_kind: Option<(String, String)>,
    pub(crate) lifecycle: Lifecycle,
    /// Why the manifest names no object that this cluster could hold.
    pub(crate) problem: Option<Problem>,
    pub(crate) options: ManifestOptions<'a>,
}

pub(crate) enum Problem {
    /// It lasts until the work is edited.
    Invalid(String),
    /// The cluster does not serve the kind. That may pass, as when a CRD arrives.
    NotServed { message: String, has_crd_in_work: bool },
}

#[derive(Default)]
pub(crate) struct ManifestOptions<'a> {
    pub(crate) strategy: UpdateStrategy,
    pub(crate) feedback: &'a [FeedbackRule],
    pub(crate) rules: &'a [ConditionRule],
    pub(crate) orphan: bool,
    pub(crate) is_guarded: bool,
    /// The JSON of what the hub says about the manifest's kind.
    interpretation: Option<&'a str>,
}

impl<'a> Target<'a> {
    pub(crate) async fn resolve_all(
        discovery: &Discovery,
        spec: &'a ManifestWorkSpec,
    ) -> Vec<Self> {
        let mut targets = Vec::new();
        let mut seen = BTreeSet::new();
        for (index, manifest) in spec.workload.manifests.iter().enumerate() {
            let mut target = Self::resolve(discovery, spec, index, manifest).await;
            if target.problem.is_none() && !seen.insert(target.id()) {
                let why = "an earlier manifest of this work is for the same object";
                target.problem = Some(Problem::Invalid(why.into()));
            }
            targets.push(target);
        }
        let defined: BTreeSet<_> =
            targets.iter().filter_map(|target| target.defined_kind.clone()).collect();
        for target in &mut targets {
            if let Some(Problem::NotServed { has_crd_in_work, .. }) = &mut target.problem {
                *has_crd_in_work =
                    defined.contains(&(target.meta.group.clone(), target.meta.kind.clone()));
            }
        }
        targets
    }

    /// Unlike [`Self::resolve_all`], this finds no problem that involves another manifest.
    pub(crate) async fn resolve(
        discovery: &Discovery,
        spec: &'a ManifestWorkSpec,
        index: usize,
        manifest: &Manifest,
    ) -> Self {
        let mut target = Self::unresolved(index, manifest);
        let lookup = target.look_up_resource(discovery).await;
        target.problem = target.problem.take().or(lookup.err());
        target.options = options(spec, &target.id());
        target.options.interpretation =
            Interpretation::find(&spec.manifest_configs, &target.api_version(), &target.meta.kind);
        target.options.orphan |= target.lifecycle.is_kept;
        let is_only_created =
            target.lifecycle.run_on == Some(RunOn::Install) && !target.kind.runs_once;
        if is_only_created && target.options.strategy.type_ == UpdateStrategyType::Update {
            target.options.strategy.type_ = UpdateStrategyType::CreateOnly;
        }
        target
    }

    fn unresolved(index: usize, text: &Manifest) -> Self {
        let manifest = text.parse().unwrap_or_default();
        let (lifecycle, problem) = match Lifecycle::of(&manifest) {
            Ok(lifecycle) => (lifecycle, None),
            // It may have been meant to go first, so all other waves wait for it.
            Err(why) => (
                Lifecycle { wave: i64::MIN, ..Lifecycle::default() },
                Some(Problem::Invalid(why.to_string())),
            ),
        };
        let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = json::group_and_version(api_version);
        let Key { namespace, name } = Key::of_json(&manifest);
        let meta = ResourceMeta {
            ordinal: index.try_into().unwrap_or(i32::MAX),
            group: group.into(),
            version: version.into(),
            kind: manifest["kind"].as_str().unwrap_or_default().to_owned(),
            namespace,
            name,
            resource: String::new(),
        };
        Self {
            index,
            kind: Kind::of(&manifest),
            text: text.clone(),
            stated_namespace: meta.namespace.clone(),
            defined_kind: defined_kind(&manifest),
            lifecycle,
            meta,
            problem,
            options: ManifestOptions::default(),
        }
    }

    async fn look_up_resource(&mut self, discovery: &Discovery) -> Result<(), Problem> {
        let api_version = self.api_version();
        let meta = &mut self.meta;
        if meta.name.is_empty() {
            return Err(Problem::Invalid("the manifest has no metadata.name".into()));
        }
        let not_served = |message| Problem::NotServed { message, has_crd_in_work: false };
        let resource = discovery
            .find(&meta.group, &meta.version, &meta.kind)
            .await
            .map_err(|error| not_served(format!("cannot look up {api_version}: {error}")))?
            .ok_or_else(|| {
                not_served(format!("the cluster serves no kind {} in {api_version}", meta.kind))
            })?;
        meta.resource = resource.plural;
        if !resource.namespaced {
            meta.namespace.clear();
        } else if meta.namespace.is_empty() {
            return Err(Problem::Invalid(format!("a {} needs metadata.namespace", meta.kind)));
        }
        Ok(())
    }

    #[cfg(test)]
    pub(crate) fn example(manifest: Value) -> Self {
        Self::unresolved(0, &Manifest::new(&manifest).unwrap())
    }

    /// Parses it anew.
    pub(crate) fn manifest(&self) -> Value {
        self.text.parse().unwrap_or_default()
    }

    /// Parses it anew.
    pub(crate) fn interpretation(&self) -> Option<Interpretation> {
        serde_json::from_str(self.options.interpretation?).ok()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.as_str().len()
    }

    pub(crate) fn api_version(&self) -> String {
        match self.meta.group.as_str() {
            "" => self.meta.version.clone(),
            group => format!("{group}/{}", self.meta.version),
        }
    }

    pub(crate) fn id(&self) -> ResourceIdentifier {
        let ResourceMeta { group, resource, namespace, name, .. } = self.meta.clone();
        ResourceIdentifier { group, resource, namespace, name }
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(&self.meta.namespace, &self.meta.name)
    }

    pub(crate) fn entry(&self, uid: &str) -> AppliedResource {
        let ResourceMeta { group, version, resource, namespace, name, .. } = self.meta.clone();
        AppliedResource { group, version, resource, namespace, name, uid: uid.to_owned() }
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.options.strategy.type_ == UpdateStrategyType::ReadOnly
    }

    pub(crate) fn is_invalid(&self) -> bool {
        matches!(self.problem, Some(Problem::Invalid(_)))
    }

    /// Whether this unresolved manifest may mean a recorded object. With a mistyped kind or a
    /// missing namespace we cannot tell, and doubt keeps the object.
    pub(crate) fn may_mean(&self, object: &ResourceIdentifier) -> bool {
        let namespace = self.stated_namespace.clone();
        ResourceIdentifier { namespace, ..self.id() }.may_mean(object)
    }
}

fn defined_kind(manifest: &Value) -> Option<(String, String)> {
    if manifest["kind"] != "CustomResourceDefinition" {
        return None;
    }
    let spec = &manifest["spec"];
    Some((spec["group"].as_str()?.to_owned(), spec["names"]["kind"].as_str()?.to_owned()))
}

/// Each option comes from the first matching entry that sets it.
pub(crate) fn options<'a>(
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
        interpretation: None,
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
