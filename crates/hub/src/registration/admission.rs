//! Who may create, accept and change clusters, and bind their sets.

use k8s_openapi::{
    api::admissionregistration::v1::{ParamKind, ParamRef, Validation},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::Client;
use serde_json::json;
use towline_api::{
    addon::GROUP as ADDON_GROUP,
    cluster::ManagedCluster,
    cluster_set::{DEFAULT_SET, ManagedClusterSetBinding, SET_LABEL},
    credentials::{
        AGENT_ACCOUNT_PREFIX, JOIN_ACCOUNT_PREFIX, JOIN_LABELS_ANNOTATION, RECOVERY_ANNOTATION,
        hub_account_user,
    },
    maintenance::{PAUSE_ANNOTATION, RESTORE_RELEASED_ANNOTATION},
    names::{
        AGENT_PREFIX, REMOVAL_ANNOTATION, RESERVED_NAMES, RESERVED_PREFIX, RETURNING_ANNOTATION,
    },
    operation::OperationType,
};
use towline_control::{
    Failure,
    policy::{Policy, forbidden, invalid, policy, refuses, variable},
};

use crate::NAMESPACE;

/// The hub puts it on a cluster's namespace while that is being deleted.
pub(super) const TERMINATING_LABEL: &str = "towline.dev/terminating";
const CLUSTERS: &str = "managedclusters.towline.dev";
const BINDINGS: &str = "managedclustersetbindings.towline.dev";
const BECOMES_ACCEPTED: &str = "object.?spec.?hubAcceptsClient.orValue(false) && \
    !(oldObject != null && oldObject.?spec.?hubAcceptsClient.orValue(false))";

pub(crate) fn policies(agent_label_keys: &[String]) -> Vec<Policy> {
    // The hub cannot test the agents' policies with its own identity. The server loads policies in
    // the order of their creation, so those go first, and the test of the others covers them.
    let tested = [clusters(agent_label_keys), terminating_namespaces(), bindings()];
    super::agent_admission::policies().into_iter().chain(tested).collect()
}

/// Fails until the API server refuses what the policies forbid.
pub(super) async fn check_in_force(client: &Client) -> Result<(), Failure> {
    let cluster = json!({ "metadata": { "name": "kube-system" } });
    let binding = json!({ "metadata": { "namespace": NAMESPACE, "name": "a" }, "spec": { "clusterSet": "b" } });
    tokio::try_join!(
        refuses::<ManagedCluster>(client, CLUSTERS, cluster),
        refuses::<ManagedClusterSetBinding>(client, BINDINGS, binding),
        crate::work::admission::check_in_force(client),
    )?;
    Ok(())
}

fn clusters(agent_label_keys: &[String]) -> Policy {
    let may_join = |set: &str| {
        format!(
            "authorizer.group('cluster.open-cluster-management.io').resource('managedclustersets')\
             .subresource('join').name({set}).check('create').allowed()"
        )
    };
    // The hub fills in a missing set label, so leaving it out is joining the default set.
    let set_of = |labels: &str| {
        format!(
            "{labels}[?'{SET_LABEL}'].orValue('') == '' ? '{DEFAULT_SET}' : {labels}['{SET_LABEL}']"
        )
    };
    let unchanged = |path: &str, absent: &str| {
        format!("object.?{path}.orValue({absent}) == oldObject.?{path}.orValue({absent})")
    };
    let changes_only = |field: &str, allowed: &str| {
        format!(
            "!variables.isAgent || [variables.{field}, variables.old_{field}].all(map, map.all(key, \
             key.startsWith('{AGENT_PREFIX}') || key in {allowed} || \
             variables.{field}[?key] == variables.old_{field}[?key]))"
        )
    };
    let mut variables = vec![variable("name", "object.metadata.name")];
    for field in ["labels", "annotations"] {
        variables.push(variable(field, &format!("object.metadata.?{field}.orValue({{}})")));
        let old = format!("oldObject == null ? {{}} : oldObject.metadata.?{field}.orValue({{}})");
        variables.push(variable(&format!("old_{field}"), &old));
    }
    variables.extend([
        variable("set", &set_of("variables.labels")),
        variable("oldSet", &set_of("variables.old_labels")),
        variable(
            "isAgent",
            &format!(
                "oldObject != null && (request.userInfo.groups.exists(group, group in \
                 ['system:open-cluster-management:' + variables.name, 'open-cluster-management:' + variables.name]) || \
                 request.userInfo.username.startsWith('{}' + variables.name + '.'))",
                hub_account_user(AGENT_ACCOUNT_PREFIX)
            ),
        ),
        variable(
            "mayAccept",
            "authorizer.group('register.open-cluster-management.io').resource('managedclusters')\
             .subresource('accept').name(variables.name).check('update').allowed()",
        ),
    ]);
    let validations = vec![
        invalid(
            "oldObject != null || variables.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",
            "a cluster's name must be at most 63 lower-case letters, digits and inner hyphens",
        ),
        invalid(
            &format!(
                "oldObject != null || !(variables.name in {} || variables.name.startsWith('{RESERVED_PREFIX}'))",
                json!(RESERVED_NAMES)
            ),
            "that name is reserved; choose another",
        ),
        invalid(
            "object.?spec.?managedClusterClientConfigs.orValue([]).all(config, \
             isURL(config.url) && url(config.url).getScheme() == 'https')",
            "every URL in spec.managedClusterClientConfigs must be https",
        ),
        forbidden(
            &format!("!({BECOMES_ACCEPTED}) || variables.mayAccept"),
            "accepting a cluster needs update on managedclusters/accept in register.open-cluster-management.io",
        ),
        forbidden(
            &format!(
                "oldObject == null ? {join} : variables.set == variables.oldSet || {join} && {leave}",
                join = may_join("variables.set"),
                leave = may_join("variables.oldSet"),
            ),
            "joining or leaving a cluster set needs create on managedclustersets/join for that set",
        ),
        forbidden(
            "oldObject != null || object.?spec.?leaseDurationSeconds.orValue(60) <= 60 || variables.mayAccept",
            "only someone who may accept a cluster may give it a lease of over 60 seconds",
        ),
        forbidden(
            &format!(
                "oldObject != null || !has(object.metadata.finalizers) && !has(object.metadata.ownerReferences) && \
                 !('{REMOVAL_ANNOTATION}' in variables.annotations) || variables.mayAccept"
            ),
            "only someone who may accept a cluster may create it with finalizers, owners or a mark for removal",
        ),
        // The cluster's add-ons get these annotations, and one of them names a cluster to run pods on.
        forbidden(
            &format!(
                "oldObject != null || variables.annotations.all(key, !key.startsWith('{ADDON_GROUP}')) || variables.mayAccept"
            ),
            &format!(
                "only someone who may accept a cluster may create it with annotations under {ADDON_GROUP}"
            ),
        ),
        forbidden(
            &format!(
                "!variables.isAgent || {} && {} && {}",
                unchanged("spec.?taints", "[]"),
                unchanged("spec.?leaseDurationSeconds", "60"),
                unchanged("spec.?hubAcceptsClient", "false"),
            ),
            "a cluster may not change its own taints, lease duration or acceptance",
        ),
        forbidden(
            &format!(
                "!variables.isAgent || {} && {}",
                unchanged("metadata.?finalizers", "[]"),
                unchanged("metadata.?ownerReferences", "[]"),
            ),
            "a cluster may not change its own finalizers or owners",
        ),
        forbidden(
            &changes_only("labels", &json!(agent_label_keys).to_string()),
            &format!(
                "a cluster may change only its labels under {AGENT_PREFIX} and those in the hub's --agent-label-keys"
            ),
        ),
        forbidden(
            &changes_only("annotations", "['']"),
            &format!("a cluster may change only its annotations under {AGENT_PREFIX}"),
        ),
    ];
    let validations = validations.into_iter().chain(orders_and_fixed_labels()).collect();
    policy::<ManagedCluster>(CLUSTERS, variables, validations)
}

/// These use the variables of [`clusters`].
fn orders_and_fixed_labels() -> [Validation; 2] {
    let orders = [
        PAUSE_ANNOTATION,
        RESTORE_RELEASED_ANNOTATION,
        RECOVERY_ANNOTATION,
        JOIN_LABELS_ANNOTATION,
    ];
    let orders = [&orders[..], &OperationType::ALL.map(OperationType::key)].concat();
    [
        forbidden(
            &format!(
                "{}.all(key, variables.annotations[?key] == variables.old_annotations[?key]) || variables.mayAccept",
                json!(orders)
            ),
            "only someone who may accept a cluster may pause it, resume it or give it orders",
        ),
        forbidden(
            &format!(
                "!request.userInfo.username.startsWith('{}') || [variables.labels, variables.annotations].all(map, \
                 map.all(key, key.startsWith('{AGENT_PREFIX}') || key == '{RETURNING_ANNOTATION}'))",
                hub_account_user(JOIN_ACCOUNT_PREFIX)
            ),
            &format!(
                "this token fixes the cluster's set and labels, so the agent may add only those under {AGENT_PREFIX}"
            ),
        ),
    ]
}

fn terminating_namespaces() -> Policy {
    let validation = forbidden(
        &format!("!({BECOMES_ACCEPTED}) || params.metadata.name != object.metadata.name"),
        "the cluster's namespace is being deleted; accept it once that is gone",
    );
    let (mut policy, mut binding) = policy::<ManagedCluster>(
        "managedcluster-namespaces.towline.dev",
        Vec::new(),
        vec![validation],
    );
    policy.spec.get_or_insert_default().param_kind =
        Some(ParamKind { api_version: Some("v1".into()), kind: Some("Namespace".into()) });
    let match_labels = Some([(TERMINATING_LABEL.into(), "true".into())].into());
    binding.spec.get_or_insert_default().param_ref = Some(ParamRef {
        selector: Some(LabelSelector { match_labels, match_expressions: None }),
        parameter_not_found_action: Some("Allow".into()),
        ..ParamRef::default()
    });
    (policy, binding)
}

fn bindings() -> Policy {
    let validations = vec![
        invalid(
            "object.metadata.name == object.?spec.?clusterSet.orValue('')",
            "a binding must have the name of the set in its spec.clusterSet",
        ),
        forbidden(
            "oldObject != null || authorizer.group('cluster.open-cluster-management.io')\
             .resource('managedclustersets').subresource('bind').name(object.metadata.name).check('create').allowed()",
            "binding a cluster set needs create on managedclustersets/bind for that set",
        ),
    ];
    policy::<ManagedClusterSetBinding>(BINDINGS, Vec::new(), validations)
}
