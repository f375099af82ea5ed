//! Decides whether a cluster can be upgraded, and makes the patches of the operator's Deployment.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::{
    cluster_manager::ClusterManager,
    klusterlet::Klusterlet,
    operation::{Answer, OperationType, OrderResult},
    operator::IMAGE_ANNOTATION,
};
use towline_control::json;

use crate::klusterlet::Layout;

/// While an upgrade is under way: the container to go back to, as JSON.
const PREVIOUS_ANNOTATION: &str = "towline.dev/before-upgrade";
/// When the order of the last upgrade was given.
pub(super) const ISSUED_ANNOTATION: &str = "towline.dev/upgrade-issued";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Container {
    pub(super) image: String,
    args: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Unsuitable {
    #[error("the operator on it does not run its agent")]
    NoKlusterlet,
    #[error("Klusterlet {0} names its own image in the annotation {IMAGE_ANNOTATION}")]
    Pinned(String),
    #[error("its operator also runs a hub; upgrade that cluster with `towline init --image`")]
    RunsHub,
    #[error("it has followed a later order already")]
    Outdated,
}

/// Where the agent of this cluster name runs.
pub(super) fn agent_to_upgrade(
    klusterlets: &[Klusterlet],
    hubs: &[ClusterManager],
    cluster: &str,
    changes_image: bool,
) -> Result<Layout, Unsuitable> {
    let local = || klusterlets.iter().filter(|klusterlet| !Layout::of(klusterlet).is_hosted);
    let with_name = |name: &str| local().find(|klusterlet| klusterlet.spec.cluster_name == name);
    let klusterlet = with_name(cluster).or(with_name("")).ok_or(Unsuitable::NoKlusterlet)?;
    if is_pinned(klusterlet) {
        return Err(Unsuitable::Pinned(klusterlet.name_any()));
    }
    if changes_image && !hubs.iter().all(is_pinned) {
        return Err(Unsuitable::RunsHub);
    }
    Ok(Layout::of(klusterlet))
}

/// A hub that was restored from a backup repeats its old orders.
pub(super) fn is_outdated(deployment: &Value, issued: Timestamp) -> bool {
    let last = json::annotation(deployment, ISSUED_ANNOTATION).and_then(|time| time.parse().ok());
    Some(issued) < last
}

fn is_pinned(resource: &impl ResourceExt) -> bool {
    resource.annotations().get(IMAGE_ANNOTATION).is_some_and(|image| !image.trim().is_empty())
}

pub(super) fn answer(deployment: &Value) -> Option<Answer> {
    serde_json::from_str(json::annotation(deployment, OperationType::Upgrade.key())?).ok()
}

pub(super) fn container(deployment: &Value) -> Option<Container> {
    Container::deserialize(&deployment["spec"]["template"]["spec"]["containers"][0]).ok()
}

pub(super) fn previous(deployment: &Value) -> Option<Container> {
    serde_json::from_str(json::annotation(deployment, PREVIOUS_ANNOTATION)?).ok()
}

/// An operator that is still rolling out is no image to go back to, if an earlier upgrade knew one.
pub(super) fn begin(
    deployment: &Value,
    order: &str,
    image: &str,
    is_rolled_out: bool,
) -> Option<Value> {
    let current = container(deployment)?;
    let previous = previous(deployment).filter(|_| !is_rolled_out).unwrap_or(current.clone());
    let with_image = |arg: &String| match arg.starts_with("--image=") {
        true => format!("--image={image}"),
        false => arg.clone(),
    };
    let new =
        Container { image: image.to_owned(), args: current.args.iter().map(with_image).collect() };
    let answer = Answer::new(order, OrderResult::Running, "its new agent has not reported yet");
    Some(patch(deployment, &answer, Some(&previous), Some(&new)))
}

/// A failure also puts the previous container back.
pub(super) fn end(deployment: &Value, answer: &Answer) -> Value {
    let back = previous(deployment).filter(|_| answer.result == OrderResult::Failed);
    patch(deployment, answer, None, back.as_ref())
}

fn patch(
    deployment: &Value,
    answer: &Answer,
    previous: Option<&Container>,
    new: Option<&Container>,
) -> Value {
    let annotations = json!({
        OperationType::Upgrade.key(): answer.to_json(),
        PREVIOUS_ANNOTATION: previous.map(|container| json!(container).to_string()),
    });
    let version = &deployment["metadata"]["resourceVersion"];
    let mut patch =
        json!({ "metadata": { "resourceVersion": version, "annotations": annotations } });
    let mut containers =
        json::items(&deployment["spec"]["template"]["spec"]["containers"]).to_vec();
    if let (Some(new), Some(first)) = (new, containers.first_mut()) {
        first["image"] = json!(new.image);
        first["args"] = json!(new.args);
        patch["spec"] = json!({ "template": { "spec": { "containers": containers } } });
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{klusterlet::for_new_cluster, setup};

    fn operator(image: &str) -> Value {
        let setting = setup::Setting { image: image.into(), ..Default::default() };
        setup::manifests(&setting).pop().unwrap().body
    }

    fn patched(mut deployment: Value, patch: &Value) -> Value {
        deployment["metadata"]["annotations"] =
            json::without_nulls(patch["metadata"]["annotations"].clone());
        if let Some(containers) = patch.pointer("/spec/template/spec/containers") {
            deployment["spec"]["template"]["spec"]["containers"] = containers.clone();
        }
        deployment
    }

    #[test]
    fn a_failure_goes_back_to_the_last_image_that_ran() {
        let upgrade = |from: Value, image, is_rolled_out| {
            let patch = begin(&from, image, image, is_rolled_out).unwrap();
            patched(from, &patch)
        };
        let cut_off = upgrade(operator("good"), "bad", true);
        assert_eq!(cut_off["spec"], operator("bad")["spec"]);

        let second = upgrade(cut_off, "worse", false);
        let failed = end(&second, &Answer::new("worse", OrderResult::Failed, ""));
        let back = patched(second, &failed);
        assert_eq!(back["spec"], operator("good")["spec"]);
        assert_eq!(previous(&back), None);
    }

    #[test]
    fn a_pinned_agent_and_the_operator_of_a_hub_are_left_alone() {
        let agents = [for_new_cluster("shop")];
        let hubs = [ClusterManager::default()];
        assert!(agent_to_upgrade(&agents, &[], "shop", true).is_ok());
        assert!(agent_to_upgrade(&agents, &hubs, "shop", false).is_ok());
        assert_eq!(agent_to_upgrade(&agents, &hubs, "shop", true), Err(Unsuitable::RunsHub));
        assert_eq!(agent_to_upgrade(&agents, &[], "other", true), Err(Unsuitable::NoKlusterlet));

        let [mut pinned] = agents;
        pinned.annotations_mut().insert(IMAGE_ANNOTATION.into(), "old".into());
        assert_eq!(
            agent_to_upgrade(&[pinned], &[], "shop", true),
            Err(Unsuitable::Pinned("klusterlet".into()))
        );
    }

    #[test]
    fn only_an_order_from_before_the_last_one_is_outdated() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let upgraded = json!({"metadata": {"annotations": {ISSUED_ANNOTATION: time(2)}}});
        assert_eq!(
            [1, 2, 3].map(|second| is_outdated(&upgraded, time(second))),
            [true, false, false]
        );
        assert!(!is_outdated(&json!({}), time(1)));
    }
}
