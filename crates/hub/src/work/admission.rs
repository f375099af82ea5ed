//! What makes a work valid, and who may name an executor.

use k8s_openapi::api::admissionregistration::v1::MatchCondition;
use kube::Client;
use serde_json::json;
use towline_api::work::ManifestWork;
use towline_control::{
    Failure,
    policy::{Policy, forbidden, invalid, policy, refuses, variable},
};

use crate::NAMESPACE;

const WORKS: &str = "manifestworks.towline.dev";
/// CEL can find twins only by comparing every pair. In a larger work, the agent reports them.
const MAX_COMPARED: usize = 200;

pub(crate) async fn check_in_force(client: &Client) -> Result<(), Failure> {
    refuses::<ManifestWork>(
        client,
        WORKS,
        json!({ "metadata": { "namespace": NAMESPACE, "name": "empty" } }),
    )
    .await
}

pub(crate) fn works(guard_default_executor: bool) -> Policy {
    let variables = vec![
        variable("manifests", "object.?spec.?workload.?manifests.orValue([])"),
        variable(
            "ids",
            "variables.manifests.map(m, [m.apiVersion, m.kind, m.?metadata.?namespace.orValue(''), m.?metadata.?name.orValue('')].map(part, string(part)).join('/'))",
        ),
        variable(
            "account",
            "object.?spec.?executor.?subject.?serviceAccount.orValue({'namespace': '', 'name': 'klusterlet-work-sa'})",
        ),
    ];
    let validations = vec![
        invalid("size(variables.manifests) > 0", "a work needs at least one manifest"),
        invalid(
            "variables.manifests.all(m, m.?metadata.?name.orValue('') != '' && m.?metadata.?generateName.orValue('') == '')",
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
                "!({guard_default_executor} || object.?spec.?executor.hasValue()) || \
                 authorizer.group('work.open-cluster-management.io').resource('manifestworks').namespace(request.namespace)\
                 .name('system:serviceaccount:' + variables.account['namespace'] + ':' + variables.account.name).check('execute-as').allowed()"
            ),
            "this needs execute-as on manifestworks, for the name system:serviceaccount:<namespace>:<name> of the work's executor",
        ),
    ];
    let (mut policy, binding) = policy::<ManifestWork>(WORKS, variables, validations);
    // New manifests act with the executor's rights too, so any change to them is checked. An
    // agent's finalizer and a change of deletion policy are not.
    let changes = ["workload", "manifestConfigs", "executor"]
        .map(|field| format!("object.?spec.?{field} != oldObject.?spec.?{field}"));
    let expression = format!("oldObject == null || {}", changes.join(" || "));
    policy.spec.get_or_insert_default().match_conditions =
        Some(vec![MatchCondition { name: "contents-change".into(), expression }]);
    (policy, binding)
}
