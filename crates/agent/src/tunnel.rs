//! Tells the tunnel which hub to dial. It outlives a session, so that a change of route cuts off no
//! user's request.

use std::{convert::Infallible, future::pending};

use tokio::sync::watch;
use towline_access::agent::{Hub, TunnelState, keep_tunnel_open};
use towline_connect::StreamingLink;

use crate::identity::Identity;

pub(crate) struct Tunnel {
    /// It is `None` unless the cluster consents to access.
    member: Option<StreamingLink>,
    hub: watch::Sender<Option<Hub>>,
    /// It is `None` until a dial has worked, or has failed for some time.
    pub(crate) state: watch::Sender<Option<TunnelState>>,
}

impl Tunnel {
    pub(crate) fn new(member: Option<StreamingLink>) -> Self {
        Self { member, hub: watch::Sender::new(None), state: watch::Sender::new(None) }
    }

    pub(crate) fn has_consent(&self) -> bool {
        self.member.is_some()
    }

    pub(crate) async fn run(&self) -> Infallible {
        let Some(member) = &self.member else { return pending().await };
        keep_tunnel_open(member, self.hub.subscribe(), &self.state).await
    }

    /// Dials as this identity, and again after each of its renewals.
    pub(crate) async fn follow(&self, mut identity: watch::Receiver<Identity>) -> Infallible {
        loop {
            let wanted = Some(hub_of(&identity.borrow_and_update()));
            if *self.hub.borrow() != wanted {
                self.hub.send_replace(wanted);
            }
            if identity.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    /// Ends the tunnel and its requests, unless they were opened under this identity.
    pub(crate) fn close_unless_of(&self, identity: &Identity) {
        if self.hub.borrow().as_ref().is_some_and(|hub| hub.membership != identity.membership()) {
            self.close();
        }
    }

    pub(crate) fn close(&self) {
        self.hub.send_replace(None);
    }
}

fn hub_of(identity: &Identity) -> Hub {
    Hub {
        route: identity.route.clone(),
        credentials: identity.credentials(),
        cluster: identity.cluster.clone(),
        membership: identity.membership(),
    }
}
