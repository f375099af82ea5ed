//! The `scale` subresource of an object on the hub, as both kinds of autoscaler use it.

use kube::Client;
use serde_json::json;
use towline_api::autoscaling::ObjectName;
use towline_control::{
    Failure, Key, Objects, Step,
    discovery::{self, Served},
    json,
};

pub(super) struct Scale {
    objects: Objects,
    key: Key,
    title: String,
}

impl Scale {
    pub(super) fn new(client: &Client, served: &Served, key: Key) -> Result<Self, Failure> {
        let title = format!("{} {key}", served.kind);
        if !served.is_namespaced || !served.has_subresource("scale") {
            let why = "its kind has no scale subresource, or no namespace";
            return Err(Failure::new(&format!("scale {title}"), why));
        }
        Ok(Self { objects: served.objects(client), key, title })
    }

    /// For a kind that the hub may not be watching.
    pub(super) async fn look_up(
        client: &Client,
        namespace: &str,
        target: &ObjectName,
    ) -> Result<Self, Failure> {
        let ObjectName { api_version, kind, name, .. } = target;
        let step = format!("look up {kind} in {api_version:?}");
        let (group, version) = json::group_and_version(api_version);
        if version.is_empty() {
            return Err(Failure::new(&step, "scaleTargetRef needs an apiVersion"));
        }
        let kinds = discovery::kinds(client, group, version).await.step(&step)?;
        let served = kinds.iter().find(|served| served.kind == *kind);
        let served = served.ok_or_else(|| Failure::new(&step, "the hub serves no such kind"))?;
        Self::new(client, served, Key::new(namespace, name))
    }

    /// The replicas, and the version that has them.
    pub(super) async fn read(&self) -> Result<(u32, String), Failure> {
        let scale = self.objects.get_below(&self.key, &["scale"], &[]).await;
        let scale = scale.step(format_args!("read the scale of {}", self.title))?;
        let replicas = scale["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok());
        Ok((replicas.unwrap_or(0), json::metadata(&scale, "resourceVersion").into()))
    }

    /// With a `version`, it fails if someone else has changed the object since.
    pub(super) async fn write(&self, replicas: u32, version: Option<&str>) -> Result<(), Failure> {
        let mut patch = json!({ "spec": { "replicas": replicas } });
        if let Some(version) = version {
            patch["metadata"] = json!({ "resourceVersion": version });
        }
        let written = self.objects.merge_subresource(&self.key, "scale", &patch).await;
        written.map(drop).step(format_args!("scale {}", self.title))
    }
}
