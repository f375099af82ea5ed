//! What an application's works come to on each cluster, for `diff`. No Secret's data is read.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use kube::{Client, ResourceExt};
use serde_json::Value;
use towline_api::{
    application::{Application, Bundle, StandIn},
    cluster::ManagedCluster,
    overrides::OverridePolicy,
    replica_set::ManifestWorkReplicaSet,
    work::{Manifest, ManifestWorkSpec},
};
use towline_application::{
    bundle::Compressed,
    download::Downloads,
    needs::Needs,
    object::{Lifecycle, ObjectId},
    render,
    settings::Settings,
};
use towline_control::{Failure, Key, Kind, Partial, json};

use super::{inputs::Recipe, template};
use crate::{
    Proposal,
    rollout::{blocked::Blocked, parts, template::template_digest, work::Work},
    work::part_note::PartNote,
};

/// Reads the hub as it would be with a proposal applied.
pub struct ApplicationPreview<'a> {
    client: &'a Client,
    proposal: &'a Proposal,
    contents: HashMap<Key, Arc<Vec<Manifest>>>,
    clusters: Option<BTreeMap<Key, Value>>,
}

/// One cluster's objects as they are and as they would be, without those that stay the same.
pub struct ClusterPreview {
    pub before: Option<ManifestWorkSpec>,
    pub after: Option<ManifestWorkSpec>,
}

/// Why a rollout, or its work for one cluster, would stay as it is.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unchanged(String);

impl Unchanged {
    fn because(cause: impl ToString) -> Self {
        Self(cause.to_string().trim_end_matches('.').to_owned())
    }
}

/// The part of a preview that all clusters of a rollout share.
pub struct RolloutPreview<'a> {
    rollout: &'a ManifestWorkReplicaSet,
    template_digest: String,
    recipe: Recipe,
}

impl<'a> ApplicationPreview<'a> {
    pub fn new(client: &'a Client, proposal: &'a Proposal) -> Self {
        Self { client, proposal, contents: HashMap::new(), clusters: None }
    }

    /// Whether the rollout's works are, or would be, more than copies of its template.
    pub fn is_needed(rollout: &ManifestWorkReplicaSet) -> bool {
        let settings = Settings::of(rollout);
        let needs = Needs::of(&rollout.spec.manifest_work_template.workload.manifests);
        !needs.is_ok_and(|needs| template::is_plain(&settings, &needs))
    }

    pub async fn of_rollout<'r>(
        &mut self,
        rollout: &'r ManifestWorkReplicaSet,
    ) -> Result<Result<RolloutPreview<'r>, Unchanged>, Failure> {
        if self.clusters.is_none() {
            self.clusters =
                Some(self.proposal.list(self.client, &Kind::of::<ManagedCluster>(), "").await?);
        }
        let namespace = rollout.namespace().unwrap_or_default();
        let mut policies = BTreeMap::new();
        if !Settings::of(rollout).overrides.is_empty() {
            policies =
                self.proposal.list(self.client, &Kind::of::<OverridePolicy>(), &namespace).await?;
        }
        let recipe = self.recipe(rollout, &policies).await.map_err(Unchanged::because);
        Ok(recipe.map(|recipe| RolloutPreview {
            rollout,
            template_digest: template_digest(rollout),
            recipe,
        }))
    }

    /// `works` are the rollout's on that cluster. With no `rollout`, it is taken off the cluster.
    pub async fn of_cluster(
        &mut self,
        rollout: Option<&RolloutPreview<'_>>,
        cluster: &str,
        works: &[Value],
    ) -> Result<ClusterPreview, Unchanged> {
        let mut before = Vec::new();
        let mut keeps_data = false;
        let cluster_scoped = works.iter().flat_map(parts::stored::cluster_scoped_kinds).collect();
        let comparable = |manifest: &Manifest| parts::object::comparable(manifest, &cluster_scoped);
        for work in works {
            let spec: ManifestWorkSpec =
                serde_json::from_value(work["spec"].clone()).map_err(Unchanged::because)?;
            match Application::of(&spec).transpose().map_err(Unchanged::because)? {
                Some(application) => {
                    keeps_data |= !application.bundle.is_empty();
                    before.extend(self.expand(&application, cluster).await?);
                }
                None => {
                    keeps_data |= PartNote::of(work).is_some();
                    before.extend(spec.workload.manifests.iter().filter_map(comparable));
                }
            }
        }
        let Some(rollout) = rollout else {
            return Ok(ClusterPreview {
                before: Some(spec_of(&ManifestWorkSpec::default(), &before, &before, keeps_data)),
                after: None,
            });
        };
        let mut after = self.proposed(rollout, cluster, works).await?;
        if works.iter().any(|work| PartNote::of(work).is_some()) {
            after = after.iter().filter_map(comparable).collect();
        }
        let old: HashSet<_> = before.iter().map(Manifest::as_str).collect();
        let new: HashSet<_> = after.iter().map(Manifest::as_str).collect();
        let changed_before: Vec<_> =
            before.iter().filter(|it| !new.contains(it.as_str())).cloned().collect();
        let changed_after: Vec<_> =
            after.iter().filter(|it| !old.contains(it.as_str())).cloned().collect();
        let template = &rollout.rollout.spec.manifest_work_template;
        Ok(ClusterPreview {
            before: (!works.is_empty()).then(|| spec_of(template, &changed_before, &[], false)),
            after: Some(spec_of(template, &changed_after, &changed_before, false)),
        })
    }

    async fn proposed(
        &mut self,
        preview: &RolloutPreview<'_>,
        cluster: &str,
        works: &[Value],
    ) -> Result<Vec<Manifest>, Unchanged> {
        let object = self.clusters.as_ref().and_then(|all| all.get(&Key::global(cluster)));
        let object = object.and_then(|object| Partial::<ManagedCluster>::decode(object).ok());
        let object = object.map(|partial| partial.object).unwrap_or_default();
        let inputs =
            preview.recipe.inputs(&object, &|_| Some(String::new())).map_err(Unchanged::because)?;
        let mut application = inputs.application;
        let mut stored = works.iter().cloned().filter_map(Work::read);
        application.is_install = works.is_empty()
            || stored.any(|work| work.is_still_installing(&preview.template_digest));
        if application.bundle.is_empty() {
            application
                .manifests
                .clone_from(&preview.rollout.spec.manifest_work_template.workload.manifests);
        }
        self.expand(&application, cluster).await
    }

    async fn expand(
        &mut self,
        application: &Application,
        cluster: &str,
    ) -> Result<Vec<Manifest>, Unchanged> {
        let content = match application.bundle.as_str() {
            "" => Arc::new(application.manifests.clone()),
            bundle => self
                .content(&Key::new(&application.namespace, bundle))
                .await
                .map_err(Unchanged::because)?,
        };
        render::render(application, cluster, &content, None).map_err(Unchanged::because)
    }

    async fn recipe(
        &mut self,
        rollout: &ManifestWorkReplicaSet,
        policies: &BTreeMap<Key, Value>,
    ) -> Result<Recipe, Blocked> {
        let namespace = rollout.namespace().unwrap_or_default();
        let bundle =
            template::reference(rollout)?.map(|reference| reference.bundle).unwrap_or_default();
        let needs = match bundle.as_str() {
            "" => Needs::of(&rollout.spec.manifest_work_template.workload.manifests),
            bundle => Needs::of(&self.content(&Key::new(&namespace, bundle)).await?),
        };
        let settings = Settings::of(rollout);
        let find = |name: &String| {
            let policy = policies
                .get(&Key::new(&namespace, name))
                .and_then(|it| serde_json::from_value(it.clone()).ok());
            policy.map(Arc::new).ok_or_else(|| Blocked::OverrideMissing(name.clone()))
        };
        let policies: Vec<_> = settings.overrides.iter().map(find).collect::<Result<_, _>>()?;
        let needs = Arc::new(needs.map_err(Blocked::InvalidContent)?);
        Recipe::new(&namespace, &bundle, settings.substitutes, needs, &policies)
    }

    async fn content(&mut self, index: &Key) -> Result<Arc<Vec<Manifest>>, Blocked> {
        if let Some(known) = self.contents.get(index) {
            return Ok(known.clone());
        }
        let kind = Kind::of::<Bundle>();
        let proposed = self
            .proposal
            .of_kind(&kind)
            .filter(|it| json::metadata(it, "namespace") == index.namespace);
        let proposed = proposed.filter_map(|bundle| {
            Compressed::from_base64(
                json::metadata(bundle, "name"),
                bundle["spec"]["data"].as_str()?,
            )
            .ok()
        });
        let manifests = Downloads::with(proposed).manifests(self.client, index).await;
        let manifests = Arc::new(manifests.map_err(Blocked::ContentUnavailable)?);
        self.contents.insert(index.clone(), manifests.clone());
        Ok(manifests)
    }
}

/// A spec with these manifests, which orphans those among `leaving` that would stay.
fn spec_of(
    template: &ManifestWorkSpec,
    manifests: &[Manifest],
    leaving: &[Manifest],
    keeps_data: bool,
) -> ManifestWorkSpec {
    let mut spec = template.clone();
    spec.workload.manifests = manifests.to_vec();
    let staying = leaving.iter().filter_map(|manifest| manifest.parse().ok()).filter(|object| {
        let is_kept = Lifecycle::of(object).is_ok_and(|lifecycle| lifecycle.is_kept);
        is_kept || (keeps_data && ObjectId::of(object).known_kind().holds_data)
    });
    let plurals = parts::spec::Plurals::default();
    parts::spec::orphan(
        &mut spec,
        staying.map(|object| plurals.identifier(&ObjectId::of(&object))).collect(),
    );
    spec
}
