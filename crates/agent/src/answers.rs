//! The agent's last answer to each type of order. It is stored with the change that the order made.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::{
    cluster::{ManagedCluster, ReportedClaim},
    operation::{Answer, OperationType, Order, OrderResult},
};

/// The key in the identity Secret.
pub(crate) const SECRET_KEY: &str = "answers";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answers(BTreeMap<OperationType, Answered>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answered {
    answer: Answer,
    /// When the newest order so far was issued.
    newest_order: Timestamp,
}

impl Answers {
    pub(crate) fn unanswered(
        &self,
        type_: OperationType,
        cluster: &ManagedCluster,
    ) -> Option<Order> {
        let last = self.0.get(&type_);
        cluster.order(type_).filter(|order| last.is_none_or(|last| last.answer.id != order.id))
    }

    /// A hub that was restored from a backup repeats its old orders.
    pub(crate) fn is_outdated(&self, type_: OperationType, order: &Order) -> bool {
        self.0.get(&type_).is_some_and(|last| order.issued < last.newest_order)
    }

    pub(crate) fn set(
        &mut self,
        type_: OperationType,
        order: &Order,
        result: OrderResult,
        message: &str,
    ) {
        let newest_order =
            self.0.get(&type_).map_or(order.issued, |it| it.newest_order.max(order.issued));
        let answer = Answer::new(&order.id, result, message);
        self.0.insert(type_, Answered { answer, newest_order });
    }

    /// For an order that seemed to have worked.
    pub(crate) fn fail_last(&mut self, type_: OperationType, message: &str) {
        if let Some(last) = self.0.get_mut(&type_) {
            last.answer = Answer::new(&last.answer.id, OrderResult::Failed, message);
        }
    }

    /// Only the orders that the cluster still bears are answered.
    pub(crate) fn claims(&self, cluster: &ManagedCluster) -> Vec<ReportedClaim> {
        let claim = |(type_, Answered { answer, .. }): (&OperationType, &Answered)| {
            let is_asked = cluster.order(*type_)?.id == answer.id;
            is_asked.then(|| ReportedClaim { name: type_.key().into(), value: answer.to_json() })
        };
        self.0.iter().filter_map(claim).collect()
    }
}
