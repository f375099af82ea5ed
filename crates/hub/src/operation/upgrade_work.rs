//! The ManifestWork that upgrades a cluster, and what its status says.
//!
//! At first it only reads the operator's Deployment. If that can be upgraded, the work also gets the
//! installer: a pod that changes the image, watches over the result, and takes a bad one back. The
//! pod belongs to a StatefulSet, since only then is its name known, and its status can be reported.

use std::time::Duration;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use towline_api::{
    abridge, duration,
    names::OPERATOR_NAMESPACE,
    operation::{Answer, FleetOperation, OperationType, OrderResult},
    operator::{OPERATOR_NAME, PULL_SECRET},
    work::ManifestWorkSpec,
    work_status::AVAILABLE,
};
use towline_control::json;
use towline_schedule::rollout::Report;

use crate::work::{
    feedback,
    report::{MAX_CAUSE_CHARS, is_observed, manifest_entry, work_report},
    writer::{Note, WorkMeta},
};

pub(super) const WORK_NAME: &str = "towline-upgrade";
/// Without a deadline, the installer still has to give up at some time.
const LONGEST_PATIENCE: Duration = Duration::from_mins(15);
const SHORTEST_PATIENCE: Duration = Duration::from_secs(20);
/// An installer that was killed once starts again, and goes on.
const RESTARTS_BEFORE_FIRST_STEP: i64 = 2;
const RESTARTS_AFTER_FIRST_STEP: i64 = 5;
/// The places of the manifests.
const OPERATOR: usize = 0;
const INSTALLER: usize = 1;
const INSTALLER_POD: usize = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct UpgradeNote {
    /// That of the order.
    pub(super) id: String,
    pub(super) has_installer: bool,
    generation: i64,
}

impl Note for UpgradeNote {
    const ANNOTATION: &'static str = OperationType::Upgrade.key();
    const OWNER_LABEL: &'static str = OperationType::Upgrade.key();

    fn with_generation(&self, generation: i64) -> Self {
        Self { generation, ..self.clone() }
    }
}

impl UpgradeNote {
    pub(super) fn new(id: &str, has_installer: bool) -> Self {
        Self { id: id.to_owned(), has_installer, generation: 1 }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct UpgradeWork {
    pub(super) meta: WorkMeta,
    pub(super) note: UpgradeNote,
    pub(super) finding: Finding,
}

/// What the cluster has reported of the work.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Finding {
    Nothing,
    ReadyForInstaller,
    Starting,
    /// The installer does not run, and so far has changed nothing. The cause may pass.
    CannotStart(String),
    Answered(Answer),
}

impl UpgradeWork {
    pub(super) fn read(work: Value) -> Option<Self> {
        let note = UpgradeNote::of(&work);
        let finding = match (is_observed(&work), note.has_installer) {
            (false, _) => Finding::Nothing,
            (true, false) => operator_finding(&work, &note.id),
            (true, true) => installer_finding(&work, &note.id),
        };
        Some(Self { meta: WorkMeta::read(&work)?, note, finding })
    }

    /// Its installer may have changed the image since the cluster last reported.
    pub(super) fn may_have_begun(&self) -> bool {
        let is_unheard = matches!(self.finding, Finding::Nothing | Finding::Starting);
        self.is_installing() || (self.note.has_installer && is_unheard)
    }

    /// Its installer may be what will take a bad image back.
    pub(super) fn is_installing(&self) -> bool {
        matches!(&self.finding, Finding::Answered(answer) if answer.result == OrderResult::Running)
    }
}

fn operator_finding(work: &Value, id: &str) -> Finding {
    let entry = manifest_entry(work, OPERATOR);
    let skip = |why: &str| Finding::Answered(Answer::new(id, OrderResult::Skipped, why));
    let available = json::items(&entry["conditions"]).iter().find(|it| it["type"] == AVAILABLE);
    match available.and_then(|condition| condition["status"].as_str()) {
        Some("True") => {}
        Some("False") => {
            return skip(
                "no operator runs on it, so its agent is a plain process or is hosted elsewhere",
            );
        }
        _ => return Finding::Starting,
    }
    let values = feedback::answers(entry);
    match text(&values, "manager") {
        "towline" => Finding::ReadyForInstaller,
        "" if text(&values, "name").is_empty() => Finding::Starting,
        "" => skip(
            "its operator was not installed by `towline join`; change its image where it is managed",
        ),
        manager => skip(&format!("{manager} manages its operator; change its image there")),
    }
}

fn installer_finding(work: &Value, id: &str) -> Finding {
    let operator = feedback::answers(manifest_entry(work, OPERATOR));
    let answer =
        serde_json::from_str::<Answer>(text(&operator, "answer")).ok().filter(|it| it.id == id);
    if let Some(answer) = answer.clone().filter(|answer| answer.result != OrderResult::Running) {
        return Finding::Answered(answer);
    }
    let pod = feedback::answers(manifest_entry(work, INSTALLER_POD));
    let restarts = pod.get("restarts").and_then(Value::as_i64).unwrap_or(0);
    let last_words =
        text(&pod, "exitMessage").trim().lines().last().unwrap_or(text(&pod, "exitReason"));
    let crash = || abridge(&format!("its installer keeps crashing: {last_words}"), MAX_CAUSE_CHARS);
    match answer {
        Some(_) if restarts >= RESTARTS_AFTER_FIRST_STEP => Finding::CannotStart(crash()),
        Some(running) => Finding::Answered(running),
        None if restarts >= RESTARTS_BEFORE_FIRST_STEP => Finding::CannotStart(crash()),
        None => why_not_started(work, &pod).map_or(Finding::Starting, Finding::CannotStart),
    }
}

fn why_not_started(work: &Value, pod: &Map<String, Value>) -> Option<String> {
    let why = match text(pod, "waitingReason") {
        "" | "ContainerCreating" | "CrashLoopBackOff" | "RunContainerError" => {
            let conditions = json::items(&manifest_entry(work, INSTALLER)["conditions"]);
            let is_refused =
                conditions.iter().any(|it| it["type"] == "Applied" && it["status"] == "False");
            match work_report(work) {
                Report::NotApplied { why, .. } if is_refused => {
                    format!("its installer cannot be created: {why}")
                }
                _ => return None,
            }
        }
        reason => format!("its installer cannot start ({reason}): {}", text(pod, "waitingMessage")),
    };
    Some(abridge(&why, MAX_CAUSE_CHARS))
}

fn text<'a>(values: &'a Map<String, Value>, name: &str) -> &'a str {
    values.get(name).and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn spec(
    operation: &FleetOperation,
    cluster: &str,
    has_installer: bool,
) -> serde_json::Result<ManifestWorkSpec> {
    let id = operation.uid().unwrap_or_default();
    let name = format!("{WORK_NAME}-{}", id.chars().take(8).collect::<String>());
    let pod_name = format!("{name}-0");
    let object = |api_version: &str, kind: &str, name: &str| json!({ "apiVersion": api_version, "kind": kind, "metadata": { "namespace": OPERATOR_NAMESPACE, "name": name } });
    let answer =
        format!(".metadata.annotations.{}", OperationType::Upgrade.key().replace('.', r"\."));
    let mut manifests = vec![object("apps/v1", "Deployment", OPERATOR_NAME)];
    let operator_values = [
        ("name", ".metadata.name"),
        ("manager", r".metadata.labels.app\.kubernetes\.io/managed-by"),
        ("answer", &answer),
    ];
    let mut configs = vec![only_read("apps", "deployments", OPERATOR_NAME, &operator_values)];
    if has_installer {
        let mut installer = object("apps/v1", "StatefulSet", &name);
        installer["spec"] = installer_spec(operation, cluster, &name);
        manifests.extend([installer, object("v1", "Pod", &pod_name)]);
        let pod_values = [
            ("waitingReason", ".status.containerStatuses[0].state.waiting.reason"),
            ("waitingMessage", ".status.containerStatuses[0].state.waiting.message"),
            ("restarts", ".status.containerStatuses[0].restartCount"),
            ("exitReason", ".status.containerStatuses[0].lastState.terminated.reason"),
            ("exitMessage", ".status.containerStatuses[0].lastState.terminated.message"),
        ];
        configs.push(only_read("", "pods", &pod_name, &pod_values));
    }
    let spec = json!({ "workload": { "manifests": manifests }, "manifestConfigs": configs });
    serde_json::from_str(&spec.to_string())
}

fn only_read(group: &str, resource: &str, name: &str, values: &[(&str, &str)]) -> Value {
    let paths: Vec<_> =
        values.iter().map(|(name, path)| json!({ "name": name, "path": path })).collect();
    json!({
        "resourceIdentifier": { "group": group, "resource": resource, "namespace": OPERATOR_NAMESPACE, "name": name },
        "updateStrategy": { "type": "ReadOnly" },
        "feedbackRules": [{ "type": "JSONPaths", "jsonPaths": paths }],
        "feedbackScrapeType": "Watch",
    })
}

/// It runs under the operator's account, which may already change all that an upgrade does.
fn installer_spec(operation: &FleetOperation, cluster: &str, name: &str) -> Value {
    let spec = &operation.spec;
    let labels = json!({ "app.kubernetes.io/name": WORK_NAME, "app.kubernetes.io/instance": name });
    let container = json!({
            "name": "installer",
            "image": if spec.installer_image.is_empty() { &spec.image } else { &spec.installer_image },
            "args": [
                "install-upgrade",
                format!("--image={}", spec.image),
                format!("--cluster-name={cluster}"),
                format!("--order={}", operation.uid().unwrap_or_default()),
                format!("--issued={}", operation.sort_key().0.unwrap_or_default()),
    format!("--patience={}s", patience(operation).as_secs()),
            ],
            "resources": { "requests": { "cpu": "10m", "memory": "32Mi" } },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
    let pod = json!({
        "containers": [container],
        "serviceAccountName": OPERATOR_NAME,
        "imagePullSecrets": [{ "name": PULL_SECRET }],
        "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 1,
    });
    json!({
        "replicas": 1,
        "serviceName": name,
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": pod },
    })
}

/// The other half of the deadline is for pulling the image, and for reporting the way back.
fn patience(operation: &FleetOperation) -> Duration {
    let progressive = operation.spec.strategy.progressive.as_ref();
    let deadline = progressive.and_then(|it| duration::parse(&it.stages.limits.progress_deadline));
    deadline.map_or(LONGEST_PATIENCE, |deadline| {
        (deadline / 2).clamp(SHORTEST_PATIENCE, LONGEST_PATIENCE)
    })
}
