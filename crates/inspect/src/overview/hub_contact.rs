//! Whether the hub answers. While it does not, an overview's time stands still, or else every
//! cluster's heartbeat would seem overdue.

use std::{convert::Infallible, sync::Mutex, time::Duration};

use jiff::Timestamp;
use kube::Client;
use tokio::{sync::watch, time::sleep};
use towline_connect::RequestError;
use towline_control::{Health, lock};

use super::snapshot::HubLoss;

/// A hub that hangs breaks a watch only after a deadline, which short leases do not outlast.
const ASK_EVERY: Duration = Duration::from_secs(2);

pub(super) struct HubContact {
    client: Client,
    /// It is unset unless [`Self::track`] runs.
    answered: Mutex<Option<Timestamp>>,
    loss: Mutex<Option<HubLoss>>,
}

impl HubContact {
    pub(super) fn new(client: &Client) -> Self {
        Self { client: client.clone(), answered: Mutex::default(), loss: Mutex::default() }
    }

    /// `health` is that of the clusters' watch.
    pub(super) async fn track(&self, mut health: watch::Receiver<Health>) -> Infallible {
        let follow_watch = async {
            while health.changed().await.is_ok() {
                self.note(!matches!(*health.borrow(), Health::Live { .. }));
            }
            std::future::pending().await
        };
        tokio::select! {
            never = follow_watch => never,
            never = self.keep_asking() => never,
        }
    }

    async fn keep_asking(&self) -> Infallible {
        loop {
            let answer = self.client.apiserver_version().await.map_err(RequestError::from);
            // A refusal is an answer too.
            if answer.err().is_none_or(|error| matches!(error.code(), Some(400..500))) {
                *lock(&self.answered) = Some(Timestamp::now());
            }
            sleep(ASK_EVERY).await;
        }
    }

    fn note(&self, is_lost: bool) {
        let mut loss = lock(&self.loss);
        *loss = match *loss {
            Some(HubLoss { since, until: None }) => {
                Some(HubLoss { since, until: (!is_lost).then(Timestamp::now) })
            }
            _ if is_lost => Some(HubLoss { since: self.known_until(), until: None }),
            earlier => earlier,
        };
    }

    fn known_until(&self) -> Timestamp {
        let due = lock(&self.answered).and_then(|time| time.checked_add(ASK_EVERY).ok());
        due.unwrap_or(Timestamp::MAX).min(Timestamp::now())
    }

    pub(super) fn last_loss(&self) -> Option<HubLoss> {
        *lock(&self.loss)
    }

    pub(super) fn lost_at(&self) -> Option<Timestamp> {
        self.last_loss().filter(|loss| loss.until.is_none()).map(|loss| loss.since)
    }

    /// The time at which an overview measures ages.
    pub(super) fn time(&self) -> Timestamp {
        self.lost_at().unwrap_or_else(|| self.known_until())
    }
}
