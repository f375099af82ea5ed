//! What keeps a team within its grant on the hub.

use k8s_openapi::{
    api::core::v1::Service,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use kube::Client;
use serde_json::json;
use towline_api::{
    names::AGENT_NAMESPACE,
    replica_set::ManifestWorkReplicaSet,
    team::{EXECUTOR_PREFIX, TEAM_LABEL},
};
use towline_control::{
    Failure, Objects,
    policy::{Policy, forbidden, policy, variable},
};

const ROLLOUTS: &str = "team-rollouts.towline.dev";
/// The server loads new policies once a second.
const ATTEMPTS: usize = 30;

pub(crate) fn policies() -> [Policy; 2] {
    [for_rollouts(), for_services()].map(in_teams_namespaces)
}

/// Nobody gets rights in a team's namespace until the server refuses an unconfined rollout there.
pub(crate) async fn check_in_force(client: &Client, namespace: &str) -> Result<(), Failure> {
    let manifests =
        [json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "test" } })];
    let rollout = json!({
        "apiVersion": "work.open-cluster-management.io/v1alpha1",
        "kind": "ManifestWorkReplicaSet",
        "metadata": { "namespace": namespace, "generateName": "test-" },
        "spec": { "placementRefs": [{ "name": "none" }], "manifestWorkTemplate": { "workload": { "manifests": manifests } } },
    });
    for _ in 0..ATTEMPTS {
        let refusal =
            Objects::of::<ManifestWorkReplicaSet>(client).dry_run_create(&rollout).await.err();
        if refusal.is_some_and(|error| error.to_string().contains(ROLLOUTS)) {
            return Ok(());
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    let cause = format!(
        "admission policy {ROLLOUTS} is not in force; upgrade the hub with `towline init --image`"
    );
    Err(Failure::new("confine the team", cause))
}

fn for_rollouts() -> Policy {
    let variables = vec![
        variable(
            "account",
            "object.?spec.?manifestWorkTemplate.?executor.?subject.?serviceAccount",
        ),
        variable(
            "name",
            &format!("'{EXECUTOR_PREFIX}' + namespaceObject.metadata.labels['{TEAM_LABEL}']"),
        ),
    ];
    let mut validation = forbidden(
        &format!(
            "oldObject != null && object.?spec == oldObject.?spec || variables.account.hasValue() && \
             variables.account.value()['namespace'] == '{AGENT_NAMESPACE}' && variables.account.value().name == variables.name"
        ),
        "a team's rollout needs the team's executor",
    );
    validation.message_expression = Some(format!(
        "'a rollout of this team needs spec.manifestWorkTemplate.executor: {{subject: {{type: ServiceAccount, \
         serviceAccount: {{namespace: {AGENT_NAMESPACE}, name: ' + variables.name + '}}}}}}. `towline apply` adds it'"
    ));
    policy::<ManifestWorkReplicaSet>(ROLLOUTS, variables, vec![validation])
}

/// A template is a real object on the hub, where such a Service would take over another's traffic.
fn for_services() -> Policy {
    let validation = forbidden(
        "size(object.?spec.?externalIPs.orValue([])) == 0",
        "a team's Service may have no externalIPs on the hub",
    );
    policy::<Service>("team-services.towline.dev", Vec::new(), vec![validation])
}

fn in_teams_namespaces((mut policy, binding): Policy) -> Policy {
    let has_label = LabelSelectorRequirement {
        key: TEAM_LABEL.into(),
        operator: "Exists".into(),
        values: None,
    };
    let constraints = policy.spec.get_or_insert_default().match_constraints.get_or_insert_default();
    constraints.namespace_selector =
        Some(LabelSelector { match_expressions: Some(vec![has_label]), match_labels: None });
    (policy, binding)
}
