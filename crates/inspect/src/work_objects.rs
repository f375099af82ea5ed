//! Every object of a work, with all that its agent says of it.

use std::collections::HashMap;

use kube::Client;
use serde::Deserialize;
use serde_json::Value;
use towline_api::{
    Condition, ConditionStatus, Conditions,
    application::{Application, MAX_UNHEALTHY_ENTRIES, StandIn},
    work::{Manifest, ManifestWorkSpec},
    work_status::{APPLIED, AVAILABLE},
};
use towline_application::{
    download::{DownloadError, Downloads},
    object::{Lifecycle, ObjectId},
    render::{RenderError, render},
};
use towline_control::{Key, json};
use towline_schedule::rollout::Report;

use crate::overview::{ReportedWork, WorkState};

/// While these hold, their messages say nothing.
const ROUTINE: [&str; 3] = [APPLIED, AVAILABLE, "StatusFeedbackSynced"];

pub(crate) struct WorkObjects {
    pub(crate) conditions: Conditions,
    /// The worst come first.
    pub(crate) objects: Vec<WorkObject>,
    /// Why only the objects in the status are known.
    pub(crate) gap: Option<ContentError>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ContentError {
    #[error(transparent)]
    Download(#[from] DownloadError),
    #[error(transparent)]
    Render(#[from] RenderError),
}

#[derive(Debug, PartialEq)]
pub(crate) struct WorkObject {
    pub(crate) id: ObjectId,
    pub(crate) wave: i64,
    /// It is unset if the status leaves the object out, and its state does not follow from that.
    pub(crate) state: Option<WorkState>,
    /// As the agent wrote them.
    pub(crate) messages: Vec<String>,
}

impl WorkObjects {
    pub(crate) async fn read(hub: &Client, downloads: &mut Downloads, work: &Value) -> Self {
        let spec = ManifestWorkSpec::deserialize(&work["spec"]).unwrap_or_default();
        let Some(Ok(application)) = Application::of(&spec) else {
            return Self::of(work, &spec.workload.manifests, false);
        };
        let cluster = Key::of_json(work).namespace;
        match rendered(hub, downloads, &application, &cluster).await {
            Ok(manifests) => Self::of(work, &manifests, true),
            Err(why) => Self { gap: Some(why), ..Self::of(work, &[], true) },
        }
    }

    fn of(work: &Value, manifests: &[Manifest], is_application: bool) -> Self {
        let conditions = Conditions::deserialize(&work["status"]["conditions"]).unwrap_or_default();
        let entries = json::items(&work["status"]["resourceStatus"]["manifests"]);
        let listed: Vec<_> = entries.iter().map(|entry| WorkObject::of(work, entry)).collect();

        // An application's status lists its objects that are not healthy, up to a limit.
        let unhealthy = listed.iter().filter(|it| it.state != Some(WorkState::Healthy)).count();
        let is_applied = conditions.get(APPLIED).is_some_and(|applied| {
            applied.status == ConditionStatus::True
                && applied.observed_generation == work["metadata"]["generation"].as_i64()
        });
        let are_others_healthy = ReportedWork::read(work).state == WorkState::Healthy
            || (is_application && is_applied && unhealthy < MAX_UNHEALTHY_ENTRIES);

        let mut objects = listed;
        let places: HashMap<_, _> = objects.iter().map(|it| it.id.clone()).zip(0..).collect();
        for manifest in manifests.iter().filter_map(|manifest| manifest.parse().ok()) {
            let id = ObjectId::of(&manifest);
            let wave = Lifecycle::of(&manifest).unwrap_or_default().wave;
            // The agent drops a namespace that the object's kind does not have.
            let global = ObjectId { key: Key::global(&id.key.name), ..id.clone() };
            let place: Option<&usize> = places.get(&id).or(places.get(&global));
            match place.and_then(|place| objects.get_mut(*place)) {
                Some(object) => object.wave = wave,
                None => {
                    let state = are_others_healthy.then_some(WorkState::Healthy);
                    objects.push(WorkObject { id, wave, state, messages: Vec::new() });
                }
            }
        }
        objects.sort_by_key(|object| (object.state.unwrap_or(WorkState::Waiting), object.wave));
        Self { conditions, objects, gap: None }
    }
}

/// No Secret is read.
async fn rendered(
    hub: &Client,
    downloads: &mut Downloads,
    application: &Application,
    cluster: &str,
) -> Result<Vec<Manifest>, ContentError> {
    let content = match application.bundle.as_str() {
        "" => application.manifests.clone(),
        bundle => {
            let index = Key::new(&application.namespace, bundle);
            downloads.manifests(hub, &index).await?
        }
    };
    Ok(render(application, cluster, &content, None)?)
}

impl WorkObject {
    /// `entry` is one of those in the work's status.
    fn of(work: &Value, entry: &Value) -> Self {
        let [group, kind, namespace, name] = ["group", "kind", "namespace", "name"]
            .map(|field| entry["resourceMeta"][field].as_str().unwrap_or_default());
        let state = match towline_hub::manifest_report(work, entry) {
            Report::NotApplied { .. } | Report::Degraded { .. } => WorkState::Failed,
            Report::Silent | Report::Progressing { .. } => WorkState::Progressing,
            Report::Healthy { .. } => WorkState::Healthy,
        };
        let is_routine = |condition: &Condition| {
            condition.status == ConditionStatus::True && ROUTINE.contains(&&*condition.type_)
        };
        let mut messages = Vec::new();
        for condition in Conditions::deserialize(&entry["conditions"]).unwrap_or_default().iter() {
            let is_news = !condition.message.is_empty() && !messages.contains(&condition.message);
            if is_news && !is_routine(condition) {
                messages.push(condition.message.clone());
            }
        }
        let id =
            ObjectId { group: group.into(), kind: kind.into(), key: Key::new(namespace, name) };
        Self { id, wave: 0, state: Some(state), messages }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// An application of six objects, of which the status lists the first few as failed.
    fn states(failed: usize, applied: &str) -> Vec<Option<WorkState>> {
        let stating = |type_, status: &str| json!({"type": type_, "status": status, "reason": "Failed", "message": "why", "observedGeneration": 1, "lastTransitionTime": "2027-01-01T00:00:00Z"});
        let exists = [stating(APPLIED, "True"), stating(AVAILABLE, "True")];
        let entry = |number: usize| {
            let conditions = [&exists[..], &[stating("towline.dev/Healthy", "False")]].concat();
            json!({"resourceMeta": {"kind": "Pod", "name": format!("p{number}")}, "conditions": conditions})
        };
        let entries: Vec<_> = (0..failed).map(entry).collect();
        let conditions = [stating(APPLIED, applied), stating(AVAILABLE, "True")];
        let status = json!({"conditions": conditions, "resourceStatus": {"manifests": entries}});
        let work = json!({"metadata": {"generation": 1}, "spec": {}, "status": status});
        let manifest = |number| {
            let metadata = json!({"namespace": "ignored", "name": format!("p{number}")});
            Manifest::new(&json!({"kind": "Pod", "metadata": metadata})).unwrap()
        };
        let manifests: Vec<_> = (0..6).map(manifest).collect();
        let mut states: Vec<_> =
            WorkObjects::of(&work, &manifests, true).objects.iter().map(|it| it.state).collect();
        assert_eq!(states.len(), 6);
        states.dedup();
        states
    }

    #[test]
    fn an_object_that_is_left_out_is_healthy_only_if_the_status_had_room_for_it() {
        let failed = Some(WorkState::Failed);
        assert_eq!(states(4, "True"), [failed, Some(WorkState::Healthy)]);
        assert_eq!(states(5, "True"), [failed, None]);
        assert_eq!(states(1, "Unknown"), [failed, None]);
    }
}
