//! A team with a few joined clusters, and the objects that these tests ship to them.

use std::path::PathBuf;

use towline_control::{Scope, json::map_at};
use towline_sandbox::{PodSimulator, simulate_pods};

use crate::support::*;

pub(crate) const JOB: Kind = Kind("batch/v1", "Job", "jobs");
pub(crate) const VOLUME_CLAIM: Kind = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub(crate) const REVISION: Kind = Kind("towline.dev/v1", "TemplateRevision", "templaterevisions");
/// The flags of a first `apply` that waits.
pub(crate) const EVERYWHERE: &[&str] = &["--all-clusters", "--wait"];

/// The team's name is also its namespace on the hub, and the target namespace on its clusters.
pub(crate) struct Shops<'a> {
    pub(crate) hub: &'a Hub,
    pub(crate) team: Team,
    /// They are called `TEAM-0` and so on, and the first has the label `ring=canary`.
    pub(crate) clusters: Vec<Cluster<'a>>,
    pub(crate) folder: PathBuf,
    _pods: Vec<PodSimulator>,
}

impl Shops<'static> {
    pub(crate) async fn new(name: &str, count: usize) -> Self {
        Self::on(hub(), name, count).await
    }
}

impl<'a> Shops<'a> {
    pub(crate) async fn on(hub: &'a Hub, name: &str, count: usize) -> Self {
        let team = Team::new(hub, name).await;
        let join = async |(number, plane): (usize, &&Plane)| {
            let mut cluster = Cluster::on(hub, plane, &format!("{name}-{number}")).await;
            cluster.join(&[]).await;
            let ring = if number == 0 { "canary" } else { "main" };
            team.change(
                &number.to_string(),
                json!({"metadata": {"labels": {SET_LABEL: name, "ring": ring}}}),
            )
            .await;
            cluster
        };
        let clusters = futures::future::join_all(members(count).iter().enumerate().map(join)).await;
        let pods =
            clusters.iter().map(|cluster| simulate_pods(&cluster.local.0, Some(name))).collect();
        Self { hub, team, clusters, folder: scratch(name), _pods: pods }
    }

    pub(crate) fn local(&self, number: usize) -> &Api {
        &self.clusters[number].local
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.team.path(name)
    }

    /// An object in the target namespace of one cluster.
    pub(crate) async fn get(&self, number: usize, kind: Kind, name: &str) -> Value {
        self.local(number).get(kind, &self.path(name)).await
    }

    pub(crate) fn file(&self, objects: &[Value]) -> String {
        let text: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
        let name = towline_control::json::sha256_hex(&text);
        write(self.folder.join(format!("{name}.yaml")), text).display().to_string()
    }

    pub(crate) fn command(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = command(TOWLINE);
        command
            .args(args)
            .args(["-n", &self.team.name])
            .env("KUBECONFIG", &self.hub.plane.kubeconfig);
        command
    }

    pub(crate) async fn towline(&self, args: &[&str]) -> Ran {
        run(&mut self.command(args)).await
    }

    pub(crate) async fn apply(&self, name: &str, objects: &[Value], flags: &[&str]) -> Ran {
        self.towline(&[&["apply", name, "-f", &self.file(objects)], flags].concat()).await
    }

    pub(crate) async fn works(&self, number: usize) -> Vec<Value> {
        self.team.api.list(WORK, Scope::namespace(&self.team.cluster(&number.to_string()))).await
    }

    pub(crate) async fn on_hub(&self, kind: Kind) -> Vec<Value> {
        self.team.api.list(kind, Scope::namespace(&self.team.name)).await
    }

    pub(crate) async fn until_status_says(&self, name: &str, part: &str) {
        self.team
            .api
            .until(REPLICA_SET, &self.path(name), |rollout| {
                rollout["status"].to_string().contains(part)
            })
            .await;
    }

    pub(crate) async fn until_hub_is_clean(&self) {
        for kind in [REPLICA_SET, PLACEMENT, REVISION, BUNDLE, SECRET, ROLE, ROLE_BINDING] {
            until(kind.2, async || self.on_hub(kind).await, Vec::is_empty).await;
        }
    }
}

pub(crate) fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    map_at(&mut object, &["metadata", "annotations"]).insert(key.into(), value.into());
    object
}

pub(crate) fn in_wave(wave: i64, object: Value) -> Value {
    annotated(object, "towline.dev/wave", &wave.to_string())
}

pub(crate) fn job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    JOB.object(name, json!({"spec": {"backoffLimit": 0, "template": {"spec": pod}}}))
}

pub(crate) fn volume_claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    VOLUME_CLAIM.object(name, json!({"spec": spec}))
}

pub(crate) fn image_of(workload: &Value) -> &str {
    text(&container(workload)["image"])
}

/// Text that compresses only to about three quarters.
pub(crate) fn noise(seed: u64, bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..bytes).map(|_| random.alphanumeric()).collect()
}

/// An operator that fits into no single work: its CRD and one object of it, a claim, 2 MB of
/// ConfigMaps and a Deployment.
pub(crate) fn large_application(kind: Kind, image: &str) -> Vec<Value> {
    let mut objects = vec![
        crd_without_status(kind, "Namespaced"),
        kind.object("one", json!({})),
        volume_claim("data"),
        deployment("web", image),
    ];
    objects.extend(
        (0..5).map(|number| config_map(&format!("large-{number}"), &noise(number, 400_000))),
    );
    objects
}

/// The agent waits a few seconds for the first status of a kind that has one.
pub(crate) fn crd_without_status(kind: Kind, scope: &str) -> Value {
    let mut definition = crd(kind, scope);
    map_at(&mut definition["spec"]["versions"][0], &[]).remove("subresources");
    definition
}
