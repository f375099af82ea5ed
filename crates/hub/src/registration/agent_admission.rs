//! Narrows the rights that RBAC gives to agents and bootstrap tokens to what they need them for.

use k8s_openapi::api::{
    admissionregistration::v1::{MatchCondition, NamedRuleWithOperations},
    certificates::v1::CertificateSigningRequest,
    coordination::v1::Lease,
    core::v1::ServiceAccount,
};
use towline_api::{
    credentials::{
        AGENT_ACCOUNT_PREFIX, JOIN_ACCOUNT_PREFIX, RECOVERY_NAME, TOKEN_SIGNER, hub_account_user,
    },
    names::{
        ADDON_NAME_LABEL, BOOTSTRAP_ACCOUNT, BOOTSTRAP_GROUP, CLIENT_SIGNER, CLUSTER_NAME_LABEL,
        OPERATOR_NAMESPACE,
    },
    work::ManifestWork,
};
use towline_control::policy::{Policy, forbidden, policy, variable};

const USER: &str = "request.userInfo.?username.orValue('')";

/// An add-on's user name has more parts than an agent's.
pub(crate) fn is_agent() -> String {
    let with_token = hub_account_user(AGENT_ACCOUNT_PREFIX);
    format!(
        "({USER}.matches('^system:open-cluster-management:[^:]+:[^:]+$') || {USER}.startsWith('{with_token}'))"
    )
}

/// The cluster of an agent, or of a recovery account.
fn own_cluster() -> String {
    let with_token = hub_account_user(AGENT_ACCOUNT_PREFIX);
    format!("({USER}.startsWith('{with_token}') ? {USER}.split('.')[1] : {USER}.split(':')[2])")
}

/// Only the present agent of an accepted cluster may write its status.
fn is_accepted() -> String {
    format!(
        "authorizer.group('cluster.open-cluster-management.io').resource('managedclusters')\
         .subresource('status').name({}).check('update').allowed()",
        own_cluster()
    )
}

pub(super) fn policies() -> [Policy; 4] {
    [requests(), addon_tokens(), works(), finalizers()]
}

fn requests() -> Policy {
    let is_agent = is_agent();
    let own_cluster = own_cluster();
    let is_recovery = format!("{USER}.matches('^system:serviceaccount:[^:]+:{RECOVERY_NAME}$')");
    let with_labels = hub_account_user(JOIN_ACCOUNT_PREFIX);
    let variables = vec![
        variable("isAgent", &is_agent),
        variable("isRecovery", &is_recovery),
        variable("labels", "object.metadata.?labels.orValue({})"),
        variable("isForAddOn", &format!("'{ADDON_NAME_LABEL}' in variables.labels")),
    ];
    let validations = vec![
        // Kubernetes' other signers issue the certificates of nodes, and some hubs approve those
        // for every bootstrap token.
        forbidden(
            &format!(
                "object.spec.signerName in ['{CLIENT_SIGNER}', '{TOKEN_SIGNER}'] || \
                 variables.isForAddOn && !object.spec.signerName.startsWith('kubernetes.io/')"
            ),
            &format!("a cluster may ask only the signer {CLIENT_SIGNER}, or an add-on's own"),
        ),
        // Add-on managers match the requester by prefix, so they take prod-2's agent for prod's.
        forbidden(
            &format!(
                "!variables.isAgent && !variables.isRecovery || \
                 variables.labels[?'{CLUSTER_NAME_LABEL}'].orValue('') == {own_cluster}"
            ),
            &format!(
                "an agent may ask only with its own cluster in the label {CLUSTER_NAME_LABEL}"
            ),
        ),
        forbidden(
            &format!("!variables.isForAddOn || variables.isAgent && {}", is_accepted()),
            "only the agent of an accepted cluster may ask for an add-on's certificate",
        ),
        // An owner could have the request deleted before the hub has recorded its approval.
        forbidden(
            "!has(object.metadata.finalizers) && !has(object.metadata.ownerReferences)",
            "a cluster's certificate request may have no finalizers or owners",
        ),
    ];
    let is_cluster = format!(
        "{is_agent} || {is_recovery} || {USER}.startsWith('{with_labels}') || \
         '{BOOTSTRAP_GROUP}' in request.userInfo.?groups.orValue([]) || \
         {USER} == 'system:serviceaccount:{OPERATOR_NAMESPACE}:{BOOTSTRAP_ACCOUNT}'"
    );
    let name = "cluster-certificate-requests.towline.dev";
    only_if(&is_cluster, policy::<CertificateSigningRequest>(name, variables, validations))
}

/// Add-on managers give this right to the cluster's group, which a retired certificate stays in.
fn addon_tokens() -> Policy {
    let validation = forbidden(
        &is_accepted(),
        "only the agent of an accepted cluster may get an add-on's token",
    );
    let tokens = policy::<ServiceAccount>("agent-tokens.towline.dev", Vec::new(), vec![validation]);
    only_if(&is_agent(), on_resources(&[""], &["serviceaccounts/token"], tokens))
}

/// An agent may update works for the sake of its finalizer. With more, a stolen certificate could
/// run anything on its cluster.
fn works() -> Policy {
    let fields = ["spec", "metadata.?labels", "metadata.?annotations", "metadata.?ownerReferences"];
    let unchanged = fields.map(|field| format!("object.?{field} == oldObject.?{field}"));
    let validation = forbidden(
        &format!("oldObject == null || {}", unchanged.join(" && ")),
        "an agent may change only the finalizers and the status of a work",
    );
    let name = "agent-manifestworks.towline.dev";
    only_if(&is_agent(), policy::<ManifestWork>(name, Vec::new(), vec![validation]))
}

/// Nobody would remove an agent's finalizers from leases or events, so the cluster's namespace
/// could never be deleted.
fn finalizers() -> Policy {
    let validation = forbidden(
        "oldObject != null && object.metadata.?finalizers == oldObject.metadata.?finalizers",
        "an agent may not put finalizers on leases or events",
    );
    let held = policy::<Lease>("agent-finalizers.towline.dev", Vec::new(), vec![validation]);
    let groups = ["", "coordination.k8s.io", "events.k8s.io"];
    only_if(
        &format!("has(object.metadata.finalizers) && {}", is_agent()),
        on_resources(&groups, &["leases", "events"], held),
    )
}

pub(crate) fn only_if(expression: &str, (mut policy, binding): Policy) -> Policy {
    let condition = MatchCondition { name: "from-a-cluster".into(), expression: expression.into() };
    policy.spec.get_or_insert_default().match_conditions = Some(vec![condition]);
    (policy, binding)
}

pub(crate) fn on_resources(
    groups: &[&str],
    resources: &[&str],
    (mut policy, binding): Policy,
) -> Policy {
    let list = |words: &[&str]| Some(words.iter().map(|&word| word.to_owned()).collect());
    let rule = NamedRuleWithOperations {
        api_groups: list(groups),
        api_versions: list(&["*"]),
        resources: list(resources),
        operations: list(&["CREATE", "UPDATE"]),
        ..NamedRuleWithOperations::default()
    };
    let constraints = policy.spec.get_or_insert_default().match_constraints.get_or_insert_default();
    constraints.resource_rules = Some(vec![rule]);
    (policy, binding)
}
