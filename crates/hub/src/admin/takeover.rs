//! What Towline would do differently with the objects of a hub that OCM runs.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::{Client, Resource, ResourceExt};
use serde_json::Value;
use towline_api::{
    addon::{CLUSTER_LABEL, ManagedClusterAddOn},
    addon_management::ClusterManagementAddOn,
    addon_template::AddOnTemplate,
    cluster::ManagedCluster,
    names::{self, ADDON_NAME_LABEL},
    placement::Placement,
    replica_set::ManifestWorkReplicaSet,
    rollout::{RolloutStrategy, RolloutType},
};
use towline_control::{Failure, Key, Objects, Scope, Step, Unreadable, json};
use towline_schedule::rollout::Pace;

use crate::{
    PlacementFacts, Proposal,
    addon::{self, Definition, TEMPLATE_LABEL},
    bound_sets::bound_sets,
    cluster_list,
};

#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// It would add, remove or cut off something on a cluster as soon as Towline's hub starts.
    pub is_disruptive: bool,
    pub text: String,
}

impl Difference {
    pub fn new(text: impl Into<String>) -> Self {
        Self { is_disruptive: false, text: text.into() }
    }

    fn disruptive(text: String) -> Self {
        Self { is_disruptive: true, text }
    }
}

/// The disruptive ones come first.
pub async fn differences(client: &Client) -> Result<Vec<Difference>, Failure> {
    let facts = PlacementFacts::read(client, "", &Proposal::default()).await?;
    let mut found = Vec::new();
    let clusters = read_all::<ManagedCluster>(client, &mut found).await?;
    found.extend(of_clusters(&clusters));
    for placement in read_all::<Placement>(client, &mut found).await? {
        found.extend(of_placement(&facts, &placement).await);
    }
    for replica_set in read_all::<ManifestWorkReplicaSet>(client, &mut found).await? {
        found.extend(of_replica_set(client, &facts, &clusters, &replica_set).await?);
    }
    for template in read_all::<AddOnTemplate>(client, &mut found).await? {
        if let Err(error) = addon::check_template(&template.spec.addon_name, &template.spec) {
            found.push(Difference::new(format!(
                "AddOnTemplate {} cannot be rendered without a deployment config: {error}. Clusters keep what they have.",
                template.name_any()
            )));
        }
    }
    found.extend(of_addons(client).await?);
    found.sort_by_key(|difference| !difference.is_disruptive);
    Ok(found)
}

/// The add-on kinds are read as v1alpha1, which needs no webhook.
pub fn stored_addons<K: Resource<DynamicType = ()>>(client: &Client) -> Objects {
    Objects::new(client, &K::group(&()), "v1alpha1", &K::plural(&()))
}

pub(super) async fn list(objects: Objects, scope: Scope) -> Result<Vec<Value>, Failure> {
    match objects.list_as(&scope).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed.step(format_args!("list {}", objects.plural())),
    }
}

async fn read_all<K>(client: &Client, found: &mut Vec<Difference>) -> Result<Vec<K>, Failure>
where
    K: Resource<DynamicType = ()> + serde::de::DeserializeOwned,
{
    let mut all = Vec::new();
    for object in list(Objects::of::<K>(client), Scope::default()).await? {
        let key = Key::of_json(&object);
        let unreadable = |why: Unreadable| {
            Difference::new(format!("{} {key} is left alone: {why}.", K::kind(&())))
        };
        match towline_control::typed(object) {
            Ok(object) => all.push(object),
            Err(why) => found.push(unreadable(why)),
        }
    }
    Ok(all)
}

fn of_clusters(clusters: &[ManagedCluster]) -> Vec<Difference> {
    let names: Vec<_> = clusters.iter().map(ManagedCluster::name_any).collect();
    let reserved = cluster_list::describe(
        names.iter().filter(|name| names::check_cluster_name(name).is_err()),
    );
    let reserved = reserved.map(|names| {
        Difference::disruptive(format!(
            "Towline does not manage {names}, since it reserves such names."
        ))
    });
    let labels = "An agent may no longer change its cluster's taints, or any label outside \
        agent.open-cluster-management.io/. To allow some labels, pass --agent-label-keys.";
    reserved.into_iter().chain((!clusters.is_empty()).then(|| Difference::new(labels))).collect()
}

async fn of_placement(facts: &PlacementFacts, placement: &Placement) -> Option<Difference> {
    let key = Key::of(placement);
    if placement.is_scheduled_by_others() {
        return None;
    }
    match facts.explain(placement).await {
        Ok(explanation) => {
            let selected = explanation
                .clusters
                .into_iter()
                .filter(|it| it.selected)
                .map(|it| it.name)
                .collect();
            let change = cluster_list::describe_change(&facts.decided(&key), &selected)?;
            Some(Difference::disruptive(format!(
                "Placement {key} would decide differently: {change} For the reasons, run: towline explain placement {} -n {}",
                key.name, key.namespace
            )))
        }
        Err(error) => Some(Difference::new(format!("Placement {key}: {error}."))),
    }
}

async fn of_replica_set(
    client: &Client,
    facts: &PlacementFacts,
    clusters: &[ManagedCluster],
    replica_set: &ManifestWorkReplicaSet,
) -> Result<Vec<Difference>, Failure> {
    let key = Key::of(replica_set);
    let title = format!("ManifestWorkReplicaSet {key}");
    let references = &replica_set.spec.placement_refs;
    let mut found: Vec<_> =
        references.iter().filter_map(|it| of_strategy(&title, &it.rollout_strategy)).collect();

    let decided =
        references.iter().flat_map(|it| facts.decided(&Key::new(&key.namespace, &it.name)));
    let mut unbound: BTreeSet<_> = decided.collect();
    let sets = bound_sets(client, &key.namespace).await?;
    let sets: Vec<_> = sets.iter().filter_map(|set| set.to_members().ok()).collect();
    for cluster in
        clusters.iter().filter(|cluster| sets.iter().any(|set| set.include(cluster.labels())))
    {
        unbound.remove(&cluster.name_any());
    }
    found.extend(cluster_list::describe(&unbound).map(|names| {
        Difference::new(format!(
            "{title} reaches {names}, which no set that is bound to its namespace has. They keep their works, and get no update."
        ))
    }));
    Ok(found)
}

fn of_strategy(title: &str, strategy: &RolloutStrategy) -> Option<Difference> {
    if let Err(problem) = Pace::read(strategy) {
        return Some(Difference::new(format!(
            "{title} changes nothing until its rolloutStrategy is mended: {problem}."
        )));
    }
    (strategy.type_ != RolloutType::All).then(|| {
        Difference::new(format!("{title} also waits for healthy pods before it goes on, and goes on without offline clusters."))
    })
}

async fn of_addons(client: &Client) -> Result<Vec<Difference>, Failure> {
    let mut found = Vec::new();
    let definitions =
        list(stored_addons::<ClusterManagementAddOn>(client), Scope::default()).await?;
    let definitions: Vec<_> = definitions.into_iter().filter_map(Definition::read).collect();
    for definition in definitions.iter().filter(|definition| definition.is_managed()) {
        let title = format!("Add-on {}", definition.name_any());
        found.extend(
            definition
                .placements()
                .iter()
                .filter_map(|it| of_strategy(&title, &it.rollout_strategy)),
        );
    }
    let templates: Vec<_> =
        definitions.iter().filter(|it| it.is_template()).map(Definition::name_any).collect();
    found.extend(cluster_list::describe(&templates).map(|names| {
        Difference::new(format!(
            "The template add-ons ({names}) keep their works until their configs change. From then on, init containers \
            and hooks get the mirrors, the proxy and the credentials too. A cluster's add-on loses its rights in other \
            clusters' namespaces at once."
        ))
    }));

    let of_templates =
        Scope::labels(format!("{ADDON_NAME_LABEL},{TEMPLATE_LABEL},!{CLUSTER_LABEL}"));
    for binding in list(Objects::of::<RoleBinding>(client), of_templates).await? {
        if json::items(&binding["metadata"]["ownerReferences"]).is_empty() {
            let Key { namespace, name } = Key::of_json(&binding);
            found.push(Difference::new(format!(
                "Each cluster gets its own binding in place of one that they share. Delete that afterwards: \
                kubectl delete rolebinding {name} -n {namespace}"
            )));
        }
    }
    let addons =
        list(stored_addons::<ManagedClusterAddOn>(client), Scope::default().metadata_only())
            .await?;
    let is_own =
        |addon: &Value| !templates.iter().any(|name| name == json::metadata(addon, "name"));
    if addons.iter().any(is_own) {
        found.push(Difference::new(
            "Add-ons with a manager of their own keep it. Where that uses another API version than a cluster's OCM \
            agent, a change of its registrations can make the agent ask for the credential again.",
        ));
    }
    Ok(found)
}
