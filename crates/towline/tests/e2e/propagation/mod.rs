//! Karmada's policies. A test runs either `in_fleet`, on three real clusters with no workload
//! controllers, or on clusters that are only objects.

mod autoscalers;
mod claims;
mod delivery;
mod failover;
mod groups;
mod identities;
mod interpreters;
mod metrics_api;
mod moves;
mod older_agents;
mod overrides;
mod quotas;
mod rebalancers;
mod room;
mod selectors;
mod served_kinds;
mod services;
mod statuses;
mod taints;
mod templates;
mod validation;

use std::sync::LazyLock;

use towline_control::{Key, Scope, json::map_at};

use crate::support::*;

const JOB: Kind = Kind("batch/v1", "Job", "jobs");
const AUTOSCALER: Kind = Kind("autoscaling.karmada.io/v1alpha1", "FederatedHPA", "federatedhpas");
const CRON: Kind = Kind(AUTOSCALER.0, "CronFederatedHPA", "cronfederatedhpas");
const QUERY: Kind = Kind(BUNDLE.0, "ClusterQuery", "clusterqueries");
const QUOTA: Kind = Kind(POLICY.0, "FederatedResourceQuota", "federatedresourcequotas");
const REBALANCER: Kind =
    Kind("apps.karmada.io/v1alpha1", "WorkloadRebalancer", "workloadrebalancers");
const SHARED_SERVICE: Kind =
    Kind("networking.karmada.io/v1alpha1", "MultiClusterService", "multiclusterservices");
const TAINT_POLICY: Kind = Kind(POLICY.0, "ClusterTaintPolicy", "clustertaintpolicies");
const MEMBERS: [&str; 3] = ["one", "two", "three"];

struct Fleet {
    hub: &'static Hub,
    members: Vec<(Plane, Cluster<'static>)>,
}

/// Its proxies need a runtime that outlives the first test.
fn fleet() -> &'static Fleet {
    static FLEET: LazyLock<Fleet> = LazyLock::new(|| {
        let (sender, receiver) = std::sync::mpsc::channel();
        let serve = async move || {
            let hub = &*Box::leak(Box::new(Hub::start("propagating-hub", YEAR).await));
            let member = async |name| {
                // The only Service that these tests have an API server call is on loopback.
                let plane = Plane::podless_with_api_services(&format!("plane-{name}")).await;
                let mut cluster = Cluster::on(hub, &plane, name).await;
                cluster.join(&[]).await;
                hub.api()
                    .until(CLUSTER, name, |cluster| items(&cluster["spec"]["taints"]).is_empty())
                    .await;
                (plane, cluster)
            };
            sender
                .send(Fleet { hub, members: futures::future::join_all(MEMBERS.map(member)).await })
                .unwrap();
            std::future::pending::<()>().await;
        };
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime().block_on(serve()));
        receiver.recv().unwrap()
    });
    &FLEET
}

/// A new namespace on the fleet's hub, and the three members.
async fn in_fleet(name: &str) -> (Team, [Api; 3]) {
    (Team::new(fleet().hub, name).await, [0, 1, 2].map(|index| fleet().members[index].0.api()))
}

/// Returns once each of the servers serves the namespaced kind.
async fn define(kind: Kind, servers: &[&Api]) {
    let crd = crd(kind, "Namespaced");
    for api in servers {
        api.objects(CRD).create(&crd).await.unwrap();
        api.until_condition(CRD, text(&crd["metadata"]["name"]), "Established", "True").await;
    }
}

fn problem(object: &Value) -> &str {
    object["metadata"]["annotations"]["towline.dev/problem"].as_str().unwrap_or_default()
}

fn selecting(kinds: &[Kind]) -> Value {
    kinds.iter().map(|kind| json!({"apiVersion": kind.0, "kind": kind.1})).collect()
}

/// A policy's spec. `rest` is the rest of it.
fn sending(kinds: &[Kind], clusters: &[&str], mut rest: Value) -> Value {
    map_at(&mut rest, &[]).entry("resourceSelectors").or_insert(selecting(kinds));
    rest["placement"]["clusterAffinity"] = json!({"clusterNames": clusters});
    rest
}

/// Kubernetes 1.30 refuses the first of these, and later versions demand it.
fn completed_job_conditions() -> Value {
    let types = ["SuccessCriteriaMet", "Complete"].into_iter();
    let types = types.skip(is_oldest_kubernetes().into());
    types.map(|type_| json!({"type": type_, "status": "True"})).collect()
}

fn divided() -> Value {
    json!({"placement": {"replicaScheduling": {"replicaSchedulingType": "Divided"}}})
}

/// A binding's clusters, each with its replicas if it has any.
fn bound(binding: &Value) -> String {
    let share = |cluster: &Value| match &cluster["replicas"] {
        Value::Null => text(&cluster["name"]).to_owned(),
        replicas => format!("{}={replicas}", text(&cluster["name"])),
    };
    items(&binding["spec"]["clusters"]).iter().map(share).collect::<Vec<_>>().join(" ")
}

/// A cluster's status with these claims.
fn claims(all: &[(&str, &str)]) -> Value {
    json!({"clusterClaims": all.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>()})
}

async fn explained(hub: &Hub, object: &str, namespace: &str) -> String {
    let namespace = ["--namespace", namespace].into_iter().filter(|_| !namespace.is_empty());
    hub.towline(&Vec::from_iter(["explain", object].into_iter().chain(namespace))).await.ok()
}

/// A pod of the Deployment's ReplicaSet `<name>-abc`, called `<name>-<number>`.
async fn add_pod(api: &Api, deployment: &Value, number: usize, status: Value) {
    let Key { namespace, name } = Key::of_json(deployment);
    api.until_present(ACCOUNT, &format!("{namespace}/default")).await;
    let set = Kind("apps/v1", "ReplicaSet", "replicasets");
    let spec = json!({"selector": deployment["spec"]["selector"], "template": deployment["spec"]["template"]});
    let object = set.object(&format!("{namespace}/{name}-abc"), json!({"spec": spec}));
    let owner = api.objects(set).apply(&object, "test", true).await.unwrap();
    let mut pod = deployment["spec"]["template"].clone();
    pod["metadata"]["ownerReferences"] = json!([{"apiVersion": set.0, "kind": set.1, "name": owner["metadata"]["name"], "uid": uid(&owner), "controller": true}]);
    // A pod without a node would take from the room that other tests count.
    if status["phase"] != "Pending" {
        pod["spec"]["nodeName"] = "elsewhere".into();
    }
    let path = format!("{namespace}/{name}-{number}");
    api.create(POD, &path, pod).await;
    api.patch_status(POD, &path, status).await;
}

impl Team {
    /// A Deployment whose replicas each ask for this many CPUs.
    fn needing_cpus(&self, name: &str, replicas: u32, cpus: u32) -> Value {
        let mut template = deployment(&self.path(name), "web:1");
        template["spec"]["replicas"] = replicas.into();
        template["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({"requests": {"cpu": cpus.to_string()}});
        template
    }

    async fn put(&self, kind: Kind, object: Value) -> Value {
        self.api.objects(kind).apply(&object, "test", true).await.unwrap()
    }

    /// The Deployment `web`.
    async fn deploy(&self, replicas: u32) {
        let mut web = deployment(&self.path("web"), "web:1");
        web["spec"]["replicas"] = replicas.into();
        self.put(DEPLOYMENT, web).await;
    }

    async fn propagated(&self) -> Vec<Value> {
        let mut works = self.api.list(WORK, Scope::labels("towline.dev/propagated")).await;
        works.retain(|work| {
            work["spec"]["workload"]["manifests"][0]["metadata"]["namespace"] == self.name
        });
        works
    }

    /// Each cluster that has a work for `web`, with its replicas.
    async fn shares(&self) -> String {
        let share = |work: &Value| {
            let cluster =
                text(&work["metadata"]["namespace"]).trim_start_matches(&self.cluster(""));
            format!("{cluster}={}", work["spec"]["workload"]["manifests"][0]["spec"]["replicas"])
        };
        let works = self.propagated().await;
        works
            .iter()
            .filter(|work| text(&work["metadata"]["name"]).contains(".web-deployment"))
            .map(share)
            .collect::<Vec<_>>()
            .join(" ")
    }

    async fn until_shares(&self, expected: &str) {
        until(expected, async || self.shares().await, |shares| shares == expected).await;
    }

    async fn keeps_shares(&self, expected: &str) {
        self.until_shares(expected).await;
        pause(1).await;
        assert_eq!(self.shares().await, expected);
    }

    /// As an agent that gives no verdict would, with these feedback values.
    async fn report_answers(&self, work: &Value, answers: Value) {
        let value = |(name, value): (&String, &Value)| match value {
            Value::Number(_) => {
                json!({"name": name, "fieldValue": {"type": "Integer", "integer": value}})
            }
            _ => {
                json!({"name": name, "fieldValue": {"type": "JsonRaw", "jsonRaw": value.to_string()}})
            }
        };
        let current = |type_| {
            let mut condition = stated(type_, "True");
            condition["observedGeneration"] = work["metadata"]["generation"].clone();
            condition
        };
        let values: Vec<_> = answers.as_object().unwrap().iter().map(value).collect();
        let manifest = json!({"resourceMeta": {"ordinal": 0}, "conditions": [current("Available"), current("towline.dev/Guarded")], "statusFeedback": {"values": values}});
        let status = json!({"conditions": [current("Applied")], "resourceStatus": {"manifests": [manifest]}});
        self.api.patch_status(WORK, &Key::of_json(work).to_string(), status).await;
    }

    /// Waits until the binding's status holds these words.
    async fn until_told(&self, binding: &str, words: &str) -> Value {
        self.api
            .until(BINDING, &self.path(binding), |binding| {
                binding["status"].to_string().contains(words)
            })
            .await
    }

    /// A policy for Deployments and the team's own clusters.
    fn within(&self, mut spec: Value) -> Value {
        map_at(&mut spec, &[]).entry("resourceSelectors").or_insert(selecting(&[DEPLOYMENT]));
        spec["placement"]["clusterAffinity"]["labelSelector"]["matchLabels"][SET_LABEL] =
            json!(self.name);
        spec
    }
}
