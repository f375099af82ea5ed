//! Takes the hub's orders, and answers them. Each ends in an identity with the answer in it, so that
//! one write stores both.

use towline_api::{
    cluster::ManagedCluster,
    operation::{OperationType, Order, OrderResult},
};

use super::manager::IdentityManager;
use crate::{identity::Identity, session::Session};

impl IdentityManager<'_> {
    /// Waits for an order to renew, and carries it out. Until then, it renews when that is due.
    pub(super) async fn renew_when_due_or_ordered(
        &self,
        session: &Session<'_>,
        identity: &Identity,
    ) -> Identity {
        let type_ = OperationType::Renew;
        let order = tokio::select! {
            renewed = self.renew_when_due(session, identity) => return renewed,
            order = next_order(session, identity, type_) => order,
        };
        if identity.answers.is_outdated(type_, &order) {
            return skip_outdated(identity, type_, &order);
        }
        match self.renew(session, identity).await {
            Ok(credential) => answer(
                Identity { credential, ..identity.clone() },
                type_,
                &order,
                OrderResult::Done,
                "",
            ),
            Err(failure) => answer(
                identity.clone(),
                type_,
                &order,
                OrderResult::Failed,
                &format!("It {failure}"),
            ),
        }
    }
}

pub(super) async fn next_order(
    session: &Session<'_>,
    identity: &Identity,
    type_: OperationType,
) -> Order {
    let find = |cluster: Option<std::sync::Arc<ManagedCluster>>| {
        let cluster = cluster.filter(|cluster| session.is_member(Some(cluster)))?;
        identity.answers.unanswered(type_, &cluster)
    };
    session.clusters.until(&session.cluster_key(), find).await
}

pub(super) fn skip_outdated(identity: &Identity, type_: OperationType, order: &Order) -> Identity {
    answer(
        identity.clone(),
        type_,
        order,
        OrderResult::Skipped,
        "it has followed a later order already",
    )
}

pub(super) fn answer(
    mut identity: Identity,
    type_: OperationType,
    order: &Order,
    result: OrderResult,
    message: &str,
) -> Identity {
    match result {
        OrderResult::Done => tracing::info!("{} is done", order.operation),
        _ => tracing::warn!("{} is not followed. {message}", order.operation),
    }
    identity.answers.set(type_, order, result, message);
    identity
}
