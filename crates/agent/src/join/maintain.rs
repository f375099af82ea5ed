//! Keeps a session's identity in order, until only another session will do.

use super::{
    hub_ca::PublishedAuthorities,
    manager::IdentityManager,
    renew,
    reroute::{fall_back_if_broken, reroute_when_ordered},
};
use crate::{identity::Identity, session::Session};

impl IdentityManager<'_> {
    /// Returns the identity that must replace the session's.
    pub(super) async fn maintain_until_replaced(&self, session: &Session<'_>) -> Identity {
        let authorities = PublishedAuthorities::new(session);
        tokio::select! {
            never = authorities.watch_while_allowed(session) => match never {},
            never = self.keep_recovery_token(session) => match never {},
            next = self.apply_changes(session, &authorities) => next,
        }
    }

    /// Only one change is under way at a time. The others start again from its result.
    async fn apply_changes(
        &self,
        session: &Session<'_>,
        authorities: &PublishedAuthorities,
    ) -> Identity {
        let mut changes = self.bootstraps.clone();
        loop {
            let bootstraps = changes.borrow_and_update().clone();
            let identity = session.identity.borrow().clone();
            let hubs = identity.route_history.apply_to(&bootstraps, &identity.route);
            let next = tokio::select! {
                Ok(()) = changes.changed() => continue,
                next = self.until_replaced(session, &identity, &hubs) => return next,
                next = self.renew_when_due_or_ordered(session, &identity) => next,
                next = reroute_when_ordered(session, &identity, &bootstraps) => next,
                next = fall_back_if_broken(session, &identity) => next,
                next = authorities.until_route_widens(session, &identity, &bootstraps) => next,
            };
            // Even a new route to the same hub may end at a standby with another history, so
            // nothing that the session knows is kept.
            if next.route != identity.route {
                return next;
            }
            self.save(&next).await;
            if next.credential != identity.credential {
                session.link.switch(next.credentials());
                renew::report_success(session, &next);
            }
            session.identity.send_replace(next);
        }
    }
}
