//! A bare client that decides nothing, and sends each write of a propagation once. It copies the
//! objects that Towline has made for a sample, so that they have their real size.

use futures::future::join_all;
use towline_connect::Kubeconfig;
use towline_control::{Key, Scope};

use super::{Planes, Programs, templates};
use crate::support::*;

pub(super) const SAMPLE: &str = "specimen";

pub(super) struct Floor {
    hub: Api,
    agents: Vec<Agent>,
    /// Of the ConfigMap, and of the Deployment.
    samples: Vec<Sample>,
}

struct Agent {
    hub: Api,
    local: Api,
}

struct Sample {
    template: Value,
    binding: Value,
    /// By agent.
    works: Vec<Value>,
}

impl Floor {
    pub(super) async fn instead_of(
        programs: Programs,
        planes: &Planes,
        clusters: &[Cluster<'_>],
    ) -> Self {
        drop(programs);
        let hub = planes.hub.api();
        let mut agents = Vec::new();
        for cluster in clusters {
            let local = Kubeconfig::read(&cluster.folder.join("local.kubeconfig")).unwrap();
            let identity = cluster.identity().await.access();
            agents.push(Agent {
                hub: Api::new(&identity),
                local: Api::new(&local.access(None).unwrap()),
            });
        }
        let mut samples = Vec::new();
        for kind in [CONFIG_MAP, DEPLOYMENT] {
            let name = format!("{SAMPLE}-{}", kind.1.to_lowercase());
            let mut works = hub.list(WORK, Scope::default()).await;
            works.retain(|work| Key::of_json(work).name.contains(&name));
            let template = hub.get(kind, &format!("shop/{SAMPLE}")).await;
            samples.push(Sample {
                template,
                binding: hub.get(BINDING, &format!("shop/{name}")).await,
                works,
            });
        }
        Self { hub, agents, samples }
    }

    pub(super) async fn propagate(&self, name: &str) {
        for ((kind, template), sample) in templates(DEPLOYMENT, name).into_iter().zip(&self.samples)
        {
            let template = self.hub.objects(kind).create(&template).await.unwrap();
            let marks = &sample.template["metadata"];
            if !marks["labels"].is_null() {
                let marks = json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}});
                self.hub.patch(kind, &path_of(&template), marks).await;
            }
            let mut binding = copy(&sample.binding, name);
            binding["metadata"]["ownerReferences"][0]["uid"] = uid(&template).into();
            let status = binding["status"].take();
            self.hub.objects(BINDING).create(&binding).await.unwrap();
            let deliveries = self.agents.iter().zip(&sample.works);
            join_all(deliveries.map(|(agent, work)| self.deliver(agent, kind, copy(work, name))))
                .await;
            self.hub.patch_status(BINDING, &path_of(&binding), status).await;
        }
    }

    /// The hub's write, and then the agent's five.
    async fn deliver(&self, agent: &Agent, kind: Kind, mut work: Value) {
        let status = work["status"].take();
        let finalizers = json!({"finalizers": work["metadata"]["finalizers"].take()});
        self.hub.objects(WORK).create(&work).await.unwrap();
        agent.hub.patch(WORK, &path_of(&work), json!({"metadata": finalizers})).await;
        let name = Key::of_json(&work).name;
        let record =
            json!({"metadata": finalizers, "spec": {"hubHash": "floor", "manifestWorkName": name}});
        let record = agent.local.create(RECORD, &name, record).await;
        let mut manifest = work["spec"]["workload"]["manifests"][0].clone();
        manifest["metadata"]["ownerReferences"] =
            json!([{"apiVersion": RECORD.0, "kind": RECORD.1, "name": name, "uid": uid(&record)}]);
        let made = agent.local.objects(kind).create(&manifest).await.unwrap();
        let mut entry = identifier(kind, &path_of(&made));
        entry["version"] = "v1".into();
        entry["uid"] = uid(&made).into();
        agent.local.patch_status(RECORD, &name, json!({"appliedResources": [entry]})).await;
        agent.hub.patch_status(WORK, &path_of(&work), status).await;
    }

    /// The binding, and then each cluster's work and copy.
    pub(super) async fn scale(&self, name: &str, share: u64) {
        let sample = &self.samples[1];
        let mut binding = copy(&sample.binding, name);
        let clusters = binding["spec"]["clusters"].as_array_mut().unwrap();
        clusters.iter_mut().for_each(|cluster| cluster["replicas"] = share.into());
        let spec = json!({"spec": {"replicas": 2 * share, "clusters": clusters}});
        self.hub.patch(BINDING, &path_of(&binding), spec).await;
        let change = async |(agent, work): (&Agent, &Value)| {
            let mut work = copy(work, name);
            work["spec"]["workload"]["manifests"][0]["spec"]["replicas"] = share.into();
            self.hub.patch(WORK, &path_of(&work), json!({"spec": work["spec"]})).await;
            let replicas = json!({"spec": {"replicas": share}});
            agent.local.patch(DEPLOYMENT, &format!("shop/{name}"), replicas).await;
        };
        join_all(self.agents.iter().zip(&sample.works).map(change)).await;
    }
}

fn path_of(object: &Value) -> String {
    Key::of_json(object).to_string()
}

/// The sample's object for another workload, without what the server fills in.
fn copy(sample: &Value, name: &str) -> Value {
    let mut object: Value =
        serde_json::from_str(&sample.to_string().replace(SAMPLE, name)).unwrap();
    for field in ["uid", "resourceVersion", "managedFields", "creationTimestamp"] {
        object["metadata"].as_object_mut().unwrap().remove(field);
    }
    object
}
