//! What makes a work valid, and who may name an executor.

use k8s_openapi::api::admissionregistration::v1::MatchCondition;
use kube::{Client, Resource};
use serde_json::json;
use towline_api::{
    application::API_VERSION, replica_set::ManifestWorkReplicaSet, work::ManifestWork,
};
use towline_control::{
    Failure,
    policy::{Policy, forbidden, invalid, policy, refuses, variable},
};

use crate::NAMESPACE;

const WORKS: &str = "manifestworks.towline.dev";
const REPLICA_SETS: &str = "manifestworkreplicasets.towline.dev";
/// CEL can find twins only by comparing every pair. In a larger work, the agent reports them.
const MAX_COMPARED: usize = 200;
/// The API server's time for a CEL loop grows with the square of its length, until the request times
/// out. Longer lists are left to the agent or the hub, which find the same mistakes.
pub(crate) const MAX_LOOP_ITEMS: usize = 2000;

pub(crate) async fn check_in_force(client: &Client) -> Result<(), Failure> {
    refuses::<ManifestWork>(
        client,
        WORKS,
        json!({ "metadata": { "namespace": NAMESPACE, "name": "empty" } }),
    )
    .await
}

pub(crate) async fn check_replica_sets_in_force(client: &Client) -> Result<(), Failure> {
    let empty = json!({ "metadata": { "namespace": NAMESPACE, "name": "empty" }, "spec": { "placementRefs": [{ "name": "none" }] } });
    refuses::<ManifestWorkReplicaSet>(client, REPLICA_SETS, empty).await
}

/// The hub writes a replica set's works with its own rights, so its author is checked as a work's
/// is: also when it names other Placements, and so other clusters.
pub(crate) fn policies(guard_default_executor: bool) -> [Policy; 2] {
    [
        for_works::<ManifestWork>(WORKS, "?spec", None, guard_default_executor),
        for_works::<ManifestWorkReplicaSet>(
            REPLICA_SETS,
            "?spec.?manifestWorkTemplate",
            Some("?spec.?placementRefs"),
            guard_default_executor,
        ),
    ]
}

/// `spec` is where a `K` holds a work's spec.
fn for_works<K: Resource<DynamicType = ()>>(
    name: &str,
    spec: &str,
    also_checked: Option<&str>,
    guard_default_executor: bool,
) -> Policy {
    let variables = vec![
        variable("manifests", &format!("object.{spec}.?workload.?manifests.orValue([])")),
        // CEL charges for comparing two lists by their four items, and two strings by their length.
        variable(
            "ids",
            "variables.manifests.map(m, [m.apiVersion, m.kind, m.?metadata.?namespace.orValue(''), m.?metadata.?name.orValue('')])",
        ),
        variable(
            "account",
            &format!(
                "object.{spec}.?executor.?subject.?serviceAccount.orValue({{'namespace': '', 'name': 'klusterlet-work-sa'}})"
            ),
        ),
    ];
    let validations = vec![
        invalid("size(variables.manifests) > 0", "a work needs at least one manifest"),
        invalid(
            &format!(
                "size(variables.manifests) > {MAX_LOOP_ITEMS} || variables.manifests.all(m, m.apiVersion == '{API_VERSION}' || m.?metadata.?name.orValue('') != '' && m.?metadata.?generateName.orValue('') == '')"
            ),
            "every manifest needs metadata.name, and may not have generateName; give a List's items as manifests of their own",
        ),
        invalid(
            &format!(
                "size(variables.manifests) > {MAX_COMPARED} || variables.ids.all(id, variables.ids.exists_one(other, other == id))"
            ),
            "two manifests have the same apiVersion, kind, namespace and name",
        ),
        forbidden(
            &format!(
                "!({guard_default_executor} || object.{spec}.?executor.hasValue()) || \
                 authorizer.group('work.open-cluster-management.io').resource('manifestworks').namespace(request.namespace)\
                 .name('system:serviceaccount:' + variables.account['namespace'] + ':' + variables.account.name).check('execute-as').allowed()"
            ),
            "this needs execute-as on manifestworks, for the name system:serviceaccount:<namespace>:<name> of the work's executor",
        ),
    ];
    let (mut policy, binding) = policy::<K>(name, variables, validations);
    // New manifests act with the executor's rights too, so any change to them is checked. An
    // agent's finalizer and a change of deletion policy are not.
    let fields =
        ["workload", "manifestConfigs", "executor"].map(|field| format!("{spec}.?{field}"));
    let changes: Vec<_> = fields
        .iter()
        .map(String::as_str)
        .chain(also_checked)
        .map(|field| format!("object.{field} != oldObject.{field}"))
        .collect();
    let expression = format!("oldObject == null || {}", changes.join(" || "));
    policy.spec.get_or_insert_default().match_conditions =
        Some(vec![MatchCondition { name: "contents-change".into(), expression }]);
    (policy, binding)
}
