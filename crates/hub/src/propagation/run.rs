use std::convert::Infallible;

use towline_control::Manager;

use super::{
    autoscaler::AutoscalerController,
    caches::Caches,
    controller::TemplateController,
    cron::CronController,
    namespaces::NamespaceController,
    policies::PolicyController,
    queries::{MarkerController, SchedulingQueryController},
    quotas::QuotaController,
    rebalancer::RebalancerController,
    services::ServiceController,
    taints::TaintController,
};
use crate::fleet::Fleet;

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    let caches = &Caches::watch(fleet);
    Manager::new()
        .with(&TemplateController::new(caches))
        .with(&PolicyController::new(caches))
        .with(&NamespaceController::new(fleet, caches))
        .with(&SchedulingQueryController(caches))
        .with(&MarkerController(caches))
        .with(&TaintController::new(caches))
        .with(&RebalancerController::new(caches))
        .with(&AutoscalerController::new(caches))
        .with(&CronController::new(&caches.client))
        .with(&QuotaController(caches))
        .with(&ServiceController(caches))
        .run_and_notify(|| fleet.note_started())
        .await
}
