//! How a user asks for a simulated pod to fail.

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

/// On a pod: `pull-error`, `crash`, `hang` or `unschedulable`. The pod recovers once it is removed.
/// For one container, the image tags `simulate-pull-error`, `simulate-crash` and `simulate-hang` do
/// the same.
pub const SIMULATE_ANNOTATION: &str = "towline.dev/simulate";
const TAG_PREFIX: &str = ":simulate-";
const UNSCHEDULABLE: &str = "unschedulable";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Behavior<'a> {
    Healthy,
    PullError,
    Crash,
    /// A container that should end runs on, and one that should serve never turns ready.
    Hang,
    /// A misspelt failure must not pass for a healthy pod.
    Unknown(&'a str),
}

impl<'a> Behavior<'a> {
    pub(super) fn of_container(pod: &'a Pod, container: &'a Container) -> Self {
        // A pod that has a node already is past being unschedulable.
        let annotation = annotation(pod).filter(|word| *word != UNSCHEDULABLE);
        annotation.map_or_else(|| Self::of_image(container), Self::parse)
    }

    pub(super) fn of_image(container: &'a Container) -> Self {
        let image = container.image.as_deref().unwrap_or_default();
        let without_digest = image.split('@').next().unwrap_or_default();
        without_digest.rsplit_once(TAG_PREFIX).map_or(Self::Healthy, |(_, word)| Self::parse(word))
    }

    fn parse(word: &'a str) -> Self {
        match word {
            "pull-error" => Self::PullError,
            "crash" => Self::Crash,
            "hang" => Self::Hang,
            other => Self::Unknown(other),
        }
    }
}

pub(super) fn is_unschedulable(pod: &Pod) -> bool {
    annotation(pod) == Some(UNSCHEDULABLE)
}

fn annotation(pod: &Pod) -> Option<&str> {
    pod.annotations().get(SIMULATE_ANNOTATION).map(String::as_str).filter(|word| !word.is_empty())
}
