//! Starts the add-on controllers.

use std::{collections::BTreeMap, convert::Infallible};

use towline_control::Manager;

use super::{
    account, caches::Caches, certificates::CertificateController, cluster::ClusterAddOnController,
    rollout::AddOnRolloutController,
};
use crate::fleet::Fleet;

/// `labels` go on the roles and bindings that it makes.
pub(crate) async fn run(fleet: &Fleet, labels: &BTreeMap<String, String>) -> Infallible {
    let caches = Caches::start(fleet);
    let manager = account::client(&fleet.client);

    let rollouts = AddOnRolloutController::new(&caches);
    let clusters = ClusterAddOnController::new(&caches, &manager, labels);
    let certificates = CertificateController::new(&caches, &manager);
    let all = Manager::new().with(&rollouts).with(&clusters).with(&certificates);
    all.run_and_notify(|| tracing::info!("the add-on manager is running")).await
}
