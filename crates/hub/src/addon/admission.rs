//! What a cluster may not write on its add-ons, and what a client of one version may not drop.

use towline_api::{
    addon::{CONFIGURED, GROUP, ManagedClusterAddOn, PROGRESSING},
    addon_management::ClusterManagementAddOn,
};
use towline_control::policy::{Policy, forbidden, invalid, policy};

use crate::registration::agent_admission::{is_agent, on_resources, only_if};

/// An add-on's certificate, or the account of one that gets tokens.
const IS_ADDON: &str = "request.userInfo.username.startsWith('system:open-cluster-management:cluster:') || \
    request.userInfo.username.startsWith('system:serviceaccount:' + request.namespace + ':') && \
    request.userInfo.username.endsWith('-agent')";

pub(crate) fn policies() -> [Policy; 2] {
    [agent_status(), default_configs()]
}

/// With these fields a cluster could choose its own config, or pass for a healthy canary.
fn agent_status() -> Policy {
    let conditions = |object: &str| {
        format!(
            "{object}.?status.?conditions.orValue([]).filter(c, c.type in ['{CONFIGURED}', '{PROGRESSING}'])\
            .map(c, [c.type, c.status, c.reason, c.lastTransitionTime])"
        )
    };
    let fields = [
        "r.?group.orValue('')",
        "r.resource",
        "r.?desiredConfig.?namespace.orValue('')",
        "r.?desiredConfig.?name.orValue(r.?name.orValue(''))",
        "r.?desiredConfig.?specHash.orValue('')",
        "r.?lastAppliedConfig.?specHash.orValue('')",
    ];
    // The items of a list in CEL must all have one type.
    let fields = fields.map(|field| format!("dyn({field})")).join(", ");
    let references =
        |object: &str| format!("{object}.?status.?configReferences.orValue([]).map(r, [{fields}])");
    let unchanged =
        |of: &dyn Fn(&str) -> String| format!("{} == {}", of("object"), of("oldObject"));
    let validation = forbidden(
        &format!("{} && {}", unchanged(&references), unchanged(&conditions)),
        "an agent may not change an add-on's configReferences, or its conditions Configured and Progressing",
    );
    let name = "agent-addon-status.towline.dev";
    let status = policy::<ManagedClusterAddOn>(name, Vec::new(), vec![validation]);
    only_if(
        &format!("{} || {IS_ADDON}", is_agent()),
        on_resources(&[GROUP], &["managedclusteraddons/status"], status),
    )
}

/// A typed client that reads and updates the object drops the list that its version lacks.
fn default_configs() -> Policy {
    let keeps = |version: &str, own: &str, other: &str| {
        invalid(
            &format!(
                "oldObject == null || request.requestKind.version != '{version}' || \
                size(oldObject.?spec.?{other}.orValue([])) == 0 || \
                object.?spec.?{other}.hasValue() || object.?spec.?{own}.hasValue()"
            ),
            &format!(
                "this {version} update would drop spec.{other}; give spec.{own} in its place, or set it to []"
            ),
        )
    };
    let validations = vec![
        keeps("v1beta1", "defaultConfigs", "supportedConfigs"),
        keeps("v1alpha1", "supportedConfigs", "defaultConfigs"),
    ];
    policy::<ClusterManagementAddOn>("clustermanagementaddons.towline.dev", Vec::new(), validations)
}
