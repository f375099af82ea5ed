use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use jiff::Timestamp;
use kube::{Client, ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};
use towline_api::{
    Amount, Condition, Conditions,
    cluster::{self, ManagedCluster},
    cluster_set::SET_LABEL,
    work::ManifestWork,
    work_status,
};
use towline_control::{Objects, Scope, json};

use crate::output::{note, say, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to list
    kind: Kind,
    /// Only those with these names
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only this cluster, or its works
    #[arg(long, short = 'n', visible_alias = "namespace", value_name = "NAME")]
    cluster: Option<String>,
    /// Every cluster's works, which is the default
    #[arg(long, short = 'A', conflicts_with = "cluster")]
    all_namespaces: bool,
    /// json and yaml print a Kubernetes list
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Kind {
    #[value(aliases = ["cluster", "managedclusters", "managedcluster", "mcl"])]
    Clusters,
    #[value(aliases = ["work", "manifestworks", "manifestwork"])]
    Works,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

impl Args {
    pub(crate) async fn run(mut self, hub: &Client) -> Result<()> {
        self.names.extend(self.cluster.take_if(|_| self.kind == Kind::Clusters));
        let mut items = self.kind.list(hub, self.cluster.as_deref().unwrap_or_default()).await?;
        let is_named = |item: &Value, name: &String| json::metadata(item, "name") == name;
        if let Some(missing) =
            self.names.iter().find(|name| !items.iter().any(|item| is_named(item, name)))
        {
            bail!("none of the {} is named {missing:?}", self.kind.plural());
        }
        items.retain(|item| {
            self.names.is_empty() || self.names.iter().any(|name| is_named(item, name))
        });
        let list =
            |items| json!({ "apiVersion": "v1", "kind": "List", "metadata": {}, "items": items });
        match self.output {
            Format::Json => say!("{:#}", list(items)),
            Format::Yaml => say!("{}", towline_connect::to_yaml(&list(items))?.trim_end()),
            Format::Table if items.is_empty() => {
                let place = self
                    .cluster
                    .map(|name| format!(" for a cluster named {name:?}"))
                    .unwrap_or_default();
                note(&format!("There are no {}{place}.", self.kind.plural()));
                Ok(())
            }
            Format::Table => say!("{}", self.kind.table(items)),
        }
    }
}

impl Kind {
    fn plural(self) -> &'static str {
        match self {
            Self::Clusters => "clusters",
            Self::Works => "works",
        }
    }

    pub(crate) async fn list(self, hub: &Client, namespace: &str) -> Result<Vec<Value>> {
        let objects = match self {
            Self::Clusters => Objects::of::<ManagedCluster>(hub),
            Self::Works => Objects::of::<ManifestWork>(hub),
        };
        let mut items = Vec::new();
        let keep = |mut item| {
            json::map_at(&mut item, &["metadata"]).remove("managedFields");
            items.push(item);
        };
        match objects.list(&Scope::namespace(namespace), keep).await {
            Err(error) if error.is_not_found() => {
                bail!("this cluster is not a hub: it serves no {}", objects.plural())
            }
            listed => {
                listed.with_context(|| format!("cannot list {}", self.plural())).map(|_| items)
            }
        }
    }

    pub(crate) fn table(self, items: Vec<Value>) -> String {
        // An object that cannot be read still gets its row.
        fn read<K: kube::Resource + Default + serde::de::DeserializeOwned>(item: Value) -> K {
            let mut bare = K::default();
            let key = towline_control::Key::of_json(&item);
            (bare.meta_mut().namespace, bare.meta_mut().name) =
                (Some(key.namespace), Some(key.name));
            serde_json::from_value(item).unwrap_or(bare)
        }
        let (items, now) = (items.into_iter(), Timestamp::now());
        match self {
            Self::Clusters => table(
                &[
                    "NAME",
                    "ACCEPTED",
                    "JOINED",
                    "AVAILABLE",
                    "SET",
                    "VERSION",
                    "CPU",
                    "MEMORY",
                    "AGE",
                    "NOTE",
                ],
                items.map(|item| cluster_row(&read(item), now)),
            ),
            Self::Works => table(
                &["CLUSTER", "NAME", "MANIFESTS", "APPLIED", "AVAILABLE", "AGE", "NOTE"],
                items.map(|item| work_row(&read(item), now)),
            ),
        }
    }
}

fn cluster_row(cluster: &ManagedCluster, now: Timestamp) -> Vec<String> {
    let status = cluster.status.clone().unwrap_or_default();
    let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
    let capacity = |name: &str| {
        status.capacity.get(name).and_then(|quantity| quantity.to_string().parse::<Amount>().ok())
    };
    let types = [
        work_status::DELETING,
        cluster::ACCEPTED,
        cluster::AVAILABLE,
        cluster::CERTIFICATE_ROTATED,
        cluster::CLOCK_SYNCED,
    ];
    let undecided = (!cluster.spec.hub_accepts_client)
        .then(|| format!("Waits for: towline accept {}", cluster.name_any()));
    vec![
        cluster.name_any(),
        cluster.spec.hub_accepts_client.to_string(),
        state(&status.conditions, cluster::JOINED),
        state(&status.conditions, cluster::AVAILABLE),
        or_dash(cluster.labels().get(SET_LABEL).cloned()),
        or_dash(Some(status.version.kubernetes.clone())),
        or_dash(capacity("cpu").map(|amount| amount.to_string())),
        or_dash(capacity("memory").map(|amount| amount.to_string())),
        age(&cluster.metadata, now),
        first_unmet(&status.conditions, &types)
            .or(undecided)
            .or(warning(&status.conditions))
            .unwrap_or_default(),
    ]
}

fn work_row(work: &ManifestWork, now: Timestamp) -> Vec<String> {
    let conditions = work.conditions();
    let is_seen = conditions
        .get(work_status::APPLIED)
        .is_some_and(|c| c.observed_generation == work.metadata.generation);
    let deleting = conditions
        .get(work_status::DELETING)
        .map_or("Waits for the agent to remove it.", |c| &c.message);

    let manifests = work.status.iter().flat_map(|status| &status.resource_status.manifests);
    let is_broken = |c: &&Condition| {
        ["StatusFeedbackSyncFailed", "ConditionRuleExpressionError", "ConditionRuleInvalid"]
            .contains(&&*c.reason)
    };
    let broken_rule = manifests.flat_map(|manifest| manifest.conditions.iter()).find(is_broken);
    let note = (work.metadata.deletion_timestamp.as_ref().map(|_| format!("Deleting: {deleting}")))
        .or((!is_seen).then(|| "The agent has not reported on this version.".to_owned()))
        .or(first_unmet(&conditions, &[work_status::APPLIED, work_status::AVAILABLE]))
        .or(warning(&conditions))
        .or(broken_rule.map(|condition| shortened(&condition.message)));
    vec![
        work.namespace().unwrap_or_default(),
        work.name_any(),
        work.spec.workload.manifests.len().to_string(),
        state(&conditions, work_status::APPLIED),
        state(&conditions, work_status::AVAILABLE),
        age(&work.metadata, now),
        note.unwrap_or_default(),
    ]
}

fn state(conditions: &Conditions, type_: &str) -> String {
    conditions.status(type_).map_or("-".into(), |status| format!("{status:?}"))
}

fn first_unmet(conditions: &Conditions, types: &[&str]) -> Option<String> {
    let unmet = types
        .iter()
        .filter(|type_| !conditions.is_true(type_))
        .find_map(|type_| conditions.get(type_));
    unmet.map(|condition| shortened(&condition.message))
}

/// Towline's own conditions are there only while something is amiss.
fn warning(conditions: &Conditions) -> Option<String> {
    let found = conditions.iter().find(|condition| condition.type_.starts_with("towline.dev/"));
    found.map(|condition| shortened(&condition.message))
}

fn shortened(message: &str) -> String {
    towline_api::abridge(message, 240)
}

fn age(metadata: &ObjectMeta, now: Timestamp) -> String {
    match metadata
        .creation_timestamp
        .as_ref()
        .map(|created| now.duration_since(created.0).as_secs().max(0))
    {
        None => "-".into(),
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..7200) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86_400),
    }
}
