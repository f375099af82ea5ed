use std::convert::Infallible;

use futures::{FutureExt, future};
use kube::Client;
use towline_control::retry_forever;

use crate::{
    Controller, Options, access, addon, cluster_profile, fleet::Fleet, installation, interpreters,
    placement, propagation, registration, rollout, work,
};

/// Runs the hub until the future is dropped. A server that is away is waited for.
pub async fn run(client: Client, options: Options) -> Infallible {
    // Another process may serve access, unless this one is in charge of the agents' rights.
    if options.install && options.controllers.iter().any(|it| it == Controller::Registration) {
        retry_forever(|| access::unregister(&client)).await;
    }
    run_controllers(client, options, false).await
}

/// As [`run`], and each agent gets the right to open a tunnel to [`access::serve`].
pub async fn run_with_access(client: Client, options: Options) -> Infallible {
    run_controllers(client, options, true).await
}

async fn run_controllers(client: Client, options: Options, offers_access: bool) -> Infallible {
    if options.install {
        retry_forever(|| installation::run(&client, &options)).await;
        tracing::info!("CRDs, roles and admission policies are installed");
    }
    let fleet = Fleet::new(client, options.controllers.iter().count() + 1, options.hold_percent);
    fleet.note_started();
    let controllers = options.controllers.iter().map(|controller| match controller {
        Controller::Registration => {
            registration::run(&fleet, &options, offers_access).boxed_local()
        }
        Controller::WorkTtl => work::expiry::run(&fleet).boxed_local(),
        Controller::Placement => placement::run(&fleet).boxed_local(),
        Controller::Rollout => rollout::run(&fleet).boxed_local(),
        Controller::Propagation => propagation::run(&fleet).boxed_local(),
    });
    // The hub is ready without these, since its CRDs and rights may be an earlier release's.
    let mut running: Vec<_> = controllers.collect();
    if options
        .controllers
        .iter()
        .any(|it| matches!(it, Controller::Rollout | Controller::Propagation))
    {
        running.push(interpreters::run(&fleet).boxed_local());
    }
    if options
        .controllers
        .iter()
        .any(|it| matches!(it, Controller::Placement | Controller::Propagation))
    {
        running.push(placement::outage::run(&fleet).boxed_local());
    }
    if options.controllers.manages_addons() {
        running.push(addon::run(&fleet, &options.labels).boxed_local());
    }
    if options.controllers.publishes_profiles() {
        running.push(cluster_profile::run(&fleet).boxed_local());
    }
    running.push(future::pending().boxed_local());
    future::select_all(running).await.0
}
