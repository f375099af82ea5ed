//! The hub acts on a rollout with its own rights, and an agent on a work with its own. These policies
//! make sure that the author could have done the same.

use k8s_openapi::api::admissionregistration::v1::MatchCondition;
use kube::Client;
use serde_json::json;
use towline_api::{
    application::{
        API_VERSION, DATA_FROM_ANNOTATION, KEEP_WORKLOADS, ON_DELETE_ANNOTATION,
        OVERRIDES_ANNOTATION, PLACEMENT_ANNOTATION, PURGE,
    },
    replica_set::ManifestWorkReplicaSet,
    work::ManifestWork,
};
use towline_control::{
    Failure,
    policy::{Policy, forbidden, invalid, policy, refuses, variable},
};

use super::admission::MAX_LOOP_ITEMS;
use crate::NAMESPACE;

const ROLLOUTS: &str = "application-rollouts.towline.dev";
const WORKS: &str = "application-works.towline.dev";

pub(crate) async fn check_in_force(client: &Client) -> Result<(), Failure> {
    let manifests = [json!({ "apiVersion": API_VERSION, "kind": "BundleReference" })];
    let rollout = json!({
        "metadata": { "namespace": NAMESPACE, "name": "test", "annotations": { ON_DELETE_ANNOTATION: "" } },
        "spec": { "placementRefs": [{ "name": "none" }], "manifestWorkTemplate": { "workload": { "manifests": manifests } } },
    });
    let refused = refuses::<ManifestWorkReplicaSet>(client, ROLLOUTS, rollout).await;
    refused.map_err(|failure| Failure { step: "deliver Secrets".into(), ..failure })
}

pub(crate) fn policies() -> [Policy; 2] {
    [for_rollouts(), for_works()]
}

fn for_rollouts() -> Policy {
    let annotation = |key: &str| format!("metadata.?annotations[?'{key}']");
    let is_unchanged =
        |field: &str| format!("oldObject != null && object.{field} == oldObject.{field}");
    let placement = annotation(PLACEMENT_ANNOTATION);
    let keeps_its_reach = ["?spec".to_owned(), placement.clone(), annotation(OVERRIDES_ANNOTATION)];
    let variables = vec![
        variable(
            "manifests",
            "object.?spec.?manifestWorkTemplate.?workload.?manifests.orValue([])",
        ),
        variable("keepsItsReach", &keeps_its_reach.map(|field| is_unchanged(&field)).join(" && ")),
    ];
    let may = |verb, group, resource| is_allowed(verb, group, resource, "request.namespace");
    let cluster_group = "cluster.open-cluster-management.io";
    let validations = vec![
        invalid(
            &format!(
                "object.{}.orValue('{PURGE}') in ['{KEEP_WORKLOADS}', '{PURGE}']",
                annotation(ON_DELETE_ANNOTATION)
            ),
            &format!("the annotation {ON_DELETE_ANNOTATION} must be {KEEP_WORKLOADS} or {PURGE}"),
        ),
        // The hub delivers no Secret for a longer list.
        forbidden(
            &format!(
                "variables.keepsItsReach || size(variables.manifests) > {MAX_LOOP_ITEMS} || \
                 !variables.manifests.exists(m, m.apiVersion == '{API_VERSION}' && has(m.secrets) || \
                 m.?{}.hasValue()) || {}",
                annotation(DATA_FROM_ANNOTATION),
                may("get", "", "secrets"),
            ),
            "a rollout that delivers Secrets from the hub needs get on secrets in its namespace",
        ),
        forbidden(
            &format!(
                "!object.{placement}.hasValue() || {} || {}",
                is_unchanged(&placement),
                may("create", cluster_group, "placements")
            ),
            &format!(
                "the annotation {PLACEMENT_ANNOTATION} needs create on placements in the rollout's namespace"
            ),
        ),
    ];
    policy::<ManifestWorkReplicaSet>(ROLLOUTS, variables, validations)
}

fn for_works() -> Policy {
    let variables = vec![variable("application", "dyn(object.spec.workload.manifests[0])")];
    let may_get = |group, resource| {
        is_allowed("get", group, resource, "variables.application[?'namespace'].orValue('')")
    };
    let validations = vec![
        forbidden(
            &may_get("towline.dev", "bundles"),
            "a work with an Application needs get on bundles in the namespace that it names",
        ),
        forbidden(
            &format!("!has(variables.application.secrets) || {}", may_get("", "secrets")),
            "a work with an Application needs get on secrets in the namespace that it names",
        ),
    ];
    let (mut policy, binding) = policy::<ManifestWork>(WORKS, variables, validations);
    let expression = format!(
        "size(object.?spec.?workload.?manifests.orValue([])) == 1 && \
         object.spec.workload.manifests[0].apiVersion == '{API_VERSION}' && \
         (oldObject == null || object.?spec.?workload != oldObject.?spec.?workload)"
    );
    policy.spec.get_or_insert_default().match_conditions =
        Some(vec![MatchCondition { name: "new-application".into(), expression }]);
    (policy, binding)
}

fn is_allowed(verb: &str, group: &str, resource: &str, namespace: &str) -> String {
    format!(
        "authorizer.group('{group}').resource('{resource}').namespace({namespace}).check('{verb}').allowed()"
    )
}
