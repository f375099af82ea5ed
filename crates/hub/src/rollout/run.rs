//! Starts the rollout controller, and the two that look after applications' Bundles and Secrets.

use std::convert::Infallible;

use towline_api::replica_set::REPLICA_SET_LABEL;
use towline_control::{Cache, Indexed, Manager, Scope, retry_forever};

use super::{
    access::AccessController,
    application::bundles::Bundles,
    cleanup::CleanupController,
    controller::RolloutController,
    history::History,
    work::{self, Work},
};
use crate::{
    fleet::Fleet,
    work::{admission, writer::WorkWriter},
};

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    let client = &fleet.client;
    retry_forever(|| admission::check_replica_sets_in_force(client)).await;
    let replica_sets = Cache::of(client, Scope::default());
    let writer = WorkWriter::watch(fleet, Scope::labels(REPLICA_SET_LABEL), Work::read);
    let works = Indexed::new(writer.cache.clone(), work::replica_set_of);
    let history = History::watch(client);
    let bundles = Bundles::watch(client);

    let rollouts =
        RolloutController::new(fleet, &replica_sets, &writer, &works, &history, &bundles);
    let access = AccessController::new(client, &replica_sets, &works, &bundles);
    let cleanup = CleanupController::new(client, &replica_sets, &works, history.cache(), &bundles);
    // A hub whose CRDs or rights are still those of an earlier release runs its other rollouts.
    tokio::select! {
        never = Manager::new().with(&rollouts).run_and_notify(|| fleet.note_started()) => never,
        never = Manager::new().with(&access).with(&cleanup).run() => never,
    }
}
