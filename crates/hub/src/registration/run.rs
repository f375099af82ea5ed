//! Starts the registration controllers.

use std::convert::Infallible;

use towline_control::{Manager, retry_forever};

use super::{
    access::AccessController, addon_health::AddOnHealthController, admission,
    approval::ApprovalController, cluster_set::ClusterSetController, holder::HolderCache,
    liveness::LivenessController, metrics, recovery::RecoveryController,
    set_binding::SetBindingController, set_membership::SetMembershipController,
    taints_and_labels::TaintsAndLabelsController, tokens::TokenController,
};
use crate::{Options, fleet::Fleet};

pub(crate) async fn run(fleet: &Fleet, options: &Options, offers_access: bool) -> Infallible {
    let client = &fleet.client;
    // Without the admission policies, a cluster could accept itself.
    retry_forever(|| admission::check_in_force(client)).await;

    let clusters = fleet.clusters();
    let addons = fleet.addons();
    let holders = HolderCache::start(client, fleet.holders().clone());

    let approval =
        ApprovalController::new(client, clusters, &holders, &options.auto_approved_users);
    let access = AccessController::new(client, clusters, &holders, &options.labels, offers_access);
    let liveness = LivenessController::new(client, clusters);
    let taints_and_labels = TaintsAndLabelsController::new(clusters, addons, &holders);
    let addon_health = AddOnHealthController::new(clusters, addons);
    let sets = ClusterSetController::new(fleet.sets(), clusters);
    let bindings = SetBindingController::new(fleet.bindings(), fleet.sets());
    let membership = SetMembershipController::new(clusters, fleet.sets());
    let set_changes = membership.set_changes();

    let tokens = TokenController::new(client, &holders);
    let recovery = RecoveryController::new(client, clusters, &holders, &options.labels);

    clusters.synced().await;
    metrics::count_clusters(clusters);
    let essential = Manager::new()
        .with(&approval)
        .with(&tokens)
        .with(&access)
        .with(&liveness)
        .with(&taints_and_labels)
        .with(&addon_health)
        .with(&sets)
        .with(&bindings)
        .with(&membership)
        .with(&set_changes)
        .run_and_notify(|| fleet.note_started());
    // A hub whose rights are still those of an earlier release runs the others.
    tokio::select! {
        never = essential => never,
        never = Manager::new().with(&recovery).run() => never,
        never = crate::operation::run(fleet) => never,
    }
}
