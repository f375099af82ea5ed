//! The status that a kubelet would report next for a pod. The pod's own status is all the state
//! there is, so a simulator that starts again carries on where the last one stopped.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        Container, ContainerStatus, HostIP, Pod, PodCondition, PodIP, PodSpec, PodStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};

use super::{
    addresses,
    behavior::SIMULATE_ANNOTATION,
    containers::{self, Role, SimulatedContainer, exit_code},
};

const SUCCEEDED: &str = "Succeeded";
const FAILED: &str = "Failed";

/// A container with its status.
type Entry<'a> = (SimulatedContainer<'a>, ContainerStatus);
/// The reason and the message of a condition that is false.
type Cause = (&'static str, Option<String>);

/// `free_address` is called for a pod that has none yet.
pub(super) fn next(pod: &Pod, now: Timestamp, free_address: impl FnOnce() -> String) -> PodStatus {
    let mut status = pod.status.clone().unwrap_or_default();
    let Some(spec) = pod.spec.as_ref().filter(|_| !has_ended(&status)) else { return status };
    let is_deleted = pod.metadata.deletion_timestamp.is_some();

    let mut entries = entries(pod, spec, &status, now);
    if is_deleted {
        stop(&mut entries);
    } else {
        advance(&mut entries);
    }
    status.phase = Some(phase(&entries, is_deleted).to_owned());
    if has_ended(&status) {
        stop(&mut entries);
    }
    set_conditions(&mut status, spec, &entries, now);

    let statuses = |is_main: bool| {
        let chosen =
            entries.iter().filter(|(container, _)| (container.role == Role::Main) == is_main);
        Some(chosen.map(|(_, status)| status.clone()).collect::<Vec<_>>())
            .filter(|all| !all.is_empty())
    };
    status.init_container_statuses = statuses(false);
    status.container_statuses = statuses(true);
    status.start_time.get_or_insert(Time(now));
    status.host_ip = Some(addresses::NODE.to_owned());
    status.host_ips = Some(vec![HostIP { ip: addresses::NODE.to_owned() }]);
    if status.pod_ip.is_none() {
        let ip =
            if spec.host_network == Some(true) { addresses::NODE.into() } else { free_address() };
        status.pod_ip = Some(ip.clone());
        status.pod_ips = Some(vec![PodIP { ip }]);
    }
    status
}

/// What a scheduler reports of a pod for which it finds no node.
pub(super) fn unschedulable(pod: &Pod, now: Timestamp) -> PodStatus {
    let mut status = pod.status.clone().unwrap_or_default();
    let message = format!("0/1 nodes are available: {SIMULATE_ANNOTATION} is unschedulable.");
    set_condition(&mut status, "PodScheduled", Some(("Unschedulable", Some(message))), now);
    status
}

/// When the status will next change of itself.
pub(super) fn next_restart(status: &PodStatus) -> Option<Timestamp> {
    let all = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    all.filter_map(containers::restart_time).min().filter(|_| !has_ended(status))
}

pub(super) fn has_ended(status: &PodStatus) -> bool {
    matches!(status.phase.as_deref(), Some(SUCCEEDED | FAILED))
}

/// The containers in the order in which they start.
fn entries<'a>(pod: &'a Pod, spec: &'a PodSpec, old: &PodStatus, now: Timestamp) -> Vec<Entry<'a>> {
    let init = spec.init_containers.iter().flatten().map(|container| {
        let is_sidecar = container.restart_policy.as_deref() == Some("Always");
        (container, if is_sidecar { Role::Sidecar } else { Role::Init })
    });
    let main = spec.containers.iter().map(|container| (container, Role::Main));
    let entry = |(spec, role): (&'a Container, Role)| {
        let container = SimulatedContainer { pod, spec, role, now };
        let mut known = old.init_container_statuses.iter().chain(&old.container_statuses).flatten();
        let status = known.find(|status| status.name == spec.name).cloned();
        let status = status.unwrap_or_else(|| container.initial());
        (container, status)
    };
    init.chain(main).map(entry).collect()
}

fn advance(entries: &mut [Entry<'_>]) {
    let mut is_held_up = false;
    for (container, status) in entries {
        if !(is_held_up && containers::awaits_its_turn(status)) {
            *status = container.next(status.clone());
        }
        is_held_up |= holds_up_the_rest(container.role, status);
    }
}

fn stop(entries: &mut [Entry<'_>]) {
    for (container, status) in entries {
        *status = container.stopped(status.clone());
    }
}

fn holds_up_the_rest(role: Role, status: &ContainerStatus) -> bool {
    match role {
        Role::Init => exit_code(status) != Some(0),
        Role::Sidecar => !containers::is_running(status) && exit_code(status).is_none(),
        Role::Main => false,
    }
}

fn phase(entries: &[Entry<'_>], is_deleted: bool) -> &'static str {
    let with_role = |role: Role| {
        entries
            .iter()
            .filter(move |(container, _)| container.role == role)
            .map(|(_, status)| status)
    };
    let has_failed = |status: &ContainerStatus| exit_code(status).is_some_and(|code| code != 0);
    if with_role(Role::Main).all(|status| exit_code(status) == Some(0)) {
        SUCCEEDED
    } else if is_deleted
        || with_role(Role::Init).any(has_failed)
        || with_role(Role::Main).all(|status| exit_code(status).is_some())
    {
        FAILED
    } else if with_role(Role::Main).any(|status| status.container_id.is_none()) {
        "Pending"
    } else {
        "Running"
    }
}

fn set_conditions(status: &mut PodStatus, spec: &PodSpec, entries: &[Entry<'_>], now: Timestamp) {
    let incomplete = names(entries, holds_up_the_rest);
    let unready = names(entries, |role, status| role != Role::Init && !status.ready);
    let not_initialized = incomplete.map(|names| {
        ("ContainersNotInitialized", Some(format!("containers with incomplete status: [{names}]")))
    });
    let containers_not_ready = match status.phase.as_deref() {
        Some(SUCCEEDED) => Some(("PodCompleted", None)),
        Some(FAILED) => Some(("PodFailed", None)),
        _ => unready.map(|names| {
            ("ContainersNotReady", Some(format!("containers with unready status: [{names}]")))
        }),
    };
    let not_ready = containers_not_ready.clone().or_else(|| closed_gate(spec, status));
    let no_sandbox = has_ended(status).then_some(("", None));
    set_condition(status, "PodReadyToStartContainers", no_sandbox, now);
    set_condition(status, "Initialized", not_initialized, now);
    set_condition(status, "Ready", not_ready, now);
    set_condition(status, "ContainersReady", containers_not_ready, now);
    set_condition(status, "PodScheduled", None, now);
}

/// The names of the chosen containers, if there are any.
fn names(entries: &[Entry<'_>], is_chosen: fn(Role, &ContainerStatus) -> bool) -> Option<String> {
    let chosen = entries.iter().filter(|(container, status)| is_chosen(container.role, status));
    let names: Vec<_> = chosen.map(|(_, status)| status.name.as_str()).collect();
    (!names.is_empty()).then(|| names.join(" "))
}

fn closed_gate(spec: &PodSpec, status: &PodStatus) -> Option<Cause> {
    let is_true = |type_: &str| {
        let mut conditions = status.conditions.iter().flatten();
        conditions.any(|condition| condition.type_ == type_ && condition.status == "True")
    };
    let gate = spec.readiness_gates.iter().flatten().find(|gate| !is_true(&gate.condition_type))?;
    let message =
        format!("the status of pod readiness gate {:?} is not \"True\"", gate.condition_type);
    Some(("ReadinessGatesNotReady", Some(message)))
}

/// The condition is true unless there is a cause. Those of other types stay as they are.
fn set_condition(status: &mut PodStatus, type_: &str, cause: Option<Cause>, now: Timestamp) {
    let value = if cause.is_none() { "True" } else { "False" };
    let (reason, message) = cause.unwrap_or_default();
    let mut new = PodCondition {
        type_: type_.to_owned(),
        status: value.to_owned(),
        reason: (!reason.is_empty()).then(|| reason.to_owned()),
        message,
        last_transition_time: Some(Time(now)),
        ..PodCondition::default()
    };
    let conditions = status.conditions.get_or_insert_default();
    match conditions.iter_mut().find(|condition| condition.type_ == type_) {
        Some(old) => {
            if old.status == new.status {
                new.last_transition_time = old.last_transition_time.take();
            }
            *old = new;
        }
        None => conditions.push(new),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(restart_policy: &str, simulate: &str, mut spec: Value) -> Pod {
        spec["restartPolicy"] = restart_policy.into();
        if spec["containers"].is_null() {
            spec["containers"] = json!([{"name": "main", "image": "app:1"}]);
        }
        let metadata = json!({"name": "p", "namespace": "n", "uid": "u", "annotations": {SIMULATE_ANNOTATION: simulate}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    /// Steps until the status is at rest, and returns the phase, readiness and each container's state.
    fn settle(pod: &mut Pod, second: i64) -> String {
        let now = Timestamp::from_second(second).unwrap();
        for _ in 0..2 {
            pod.status = Some(next(pod, now, || "198.51.100.1".into()));
        }
        let status = pod.status.clone().unwrap();
        assert_eq!(next(pod, now, String::new), status);
        let is_ready =
            status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
        let describe = |container: &ContainerStatus| {
            let waiting = container.state.clone().unwrap().waiting;
            let state = match exit_code(container) {
                Some(code) => format!("exit {code}"),
                None => waiting.and_then(|waiting| waiting.reason).unwrap_or("running".into()),
            };
            format!("{state} x{}", container.restart_count)
        };
        let all = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let states: Vec<_> = all.map(describe).collect();
        let readiness = if is_ready { "ready" } else { "unready" };
        format!("{} {readiness}: {}", status.phase.as_deref().unwrap(), states.join(", "))
    }

    #[test]
    fn a_pod_settles_as_its_policy_annotation_and_images_say() {
        let init = |image| json!({"initContainers": [{"name": "init", "image": image}]});
        let sidecar =
            json!({"initContainers": [{"name": "side", "image": "s", "restartPolicy": "Always"}]});
        let two = json!({"containers": [{"name": "a", "image": "a"}, {"name": "b", "image": "r:5000/b:simulate-crash"}]});
        let gated = json!({"readinessGates": [{"conditionType": "example.com/gate"}]});
        for (policy, simulate, spec, expected) in [
            ("Always", "", json!({}), "Running ready: running x0"),
            ("Never", "", json!({}), "Succeeded unready: exit 0 x0"),
            ("OnFailure", "", json!({}), "Succeeded unready: exit 0 x0"),
            ("Always", "pull-error", json!({}), "Pending unready: ImagePullBackOff x0"),
            ("Always", "crash", json!({}), "Running unready: CrashLoopBackOff x1"),
            ("OnFailure", "crash", json!({}), "Running unready: CrashLoopBackOff x1"),
            ("Never", "crash", json!({}), "Failed unready: exit 1 x0"),
            ("Always", "hang", json!({}), "Running unready: running x0"),
            ("Never", "hang", json!({}), "Running ready: running x0"),
            ("Always", "carsh", json!({}), "Pending unready: CreateContainerConfigError x0"),
            ("Always", "", init("i"), "Running ready: exit 0 x0, running x0"),
            (
                "Always",
                "",
                init("i:simulate-crash"),
                "Pending unready: CrashLoopBackOff x1, PodInitializing x0",
            ),
            (
                "Never",
                "",
                init("i:simulate-crash"),
                "Failed unready: exit 1 x0, PodInitializing x0",
            ),
            ("Always", "", sidecar.clone(), "Running ready: running x0, running x0"),
            ("Never", "", sidecar, "Succeeded unready: exit 0 x0, exit 0 x0"),
            ("Always", "", two.clone(), "Running unready: running x0, CrashLoopBackOff x1"),
            ("Never", "", two, "Failed unready: exit 0 x0, exit 1 x0"),
            ("Always", "", gated, "Running unready: running x0"),
        ] {
            assert_eq!(
                settle(&mut pod(policy, simulate, spec), 0),
                expected,
                "{policy} {simulate}"
            );
        }
    }

    #[test]
    fn a_crash_loop_backs_off_and_ends_with_the_annotation() {
        let mut pod = pod("Always", "crash", json!({}));
        for (second, restarts, due) in [(0, 1, 10), (9, 1, 10), (10, 2, 30), (30, 3, 70)] {
            assert_eq!(
                settle(&mut pod, second),
                format!("Running unready: CrashLoopBackOff x{restarts}")
            );
            assert_eq!(next_restart(pod.status.as_ref().unwrap()).unwrap().as_second(), due);
        }
        pod.metadata.annotations = None;
        assert_eq!(settle(&mut pod, 31), "Running ready: running x4");
        let before = pod.status.clone();
        settle(&mut pod, 1000);
        assert_eq!(pod.status, before);
    }

    #[test]
    fn a_deleted_pod_ends_and_an_unfinished_task_counts_as_failed() {
        for (policy, simulate, expected) in [
            ("Always", "", "Succeeded unready: exit 0 x0"),
            ("Never", "hang", "Failed unready: exit 143 x0"),
            ("Always", "pull-error", "Failed unready: ImagePullBackOff x0"),
        ] {
            let mut pod = pod(policy, simulate, json!({}));
            settle(&mut pod, 0);
            pod.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
            assert_eq!(settle(&mut pod, 1), expected);
        }
    }
}
