//! Joining again after the hub has retired our certificate.

use std::time::Duration;

use towline_connect::Access;

use super::{hubs::may_ask, manager::IdentityManager};
use crate::identity::{Identity, StoredIdentity};

/// The right to ask with a retired certificate arrives with no event that we could watch.
const RECHECK_RIGHTS: Duration = Duration::from_secs(5);

impl IdentityManager<'_> {
    /// Asks with the bootstrap credentials. If the hub no longer takes those and lets the retired
    /// certificate ask, as after `deny --retire --allow-rejoin`, asks with that.
    pub(super) async fn rejoin(&self, retired: &Identity, hubs: &[Access]) -> Identity {
        let stored = StoredIdentity::from(retired);
        let own = Access {
            route: retired.route.clone(),
            credentials: retired.credentials(),
            namespace: None,
        };
        tokio::select! {
            joined = self.join_any(hubs, &stored) => return joined,
            () = until_only_retired_may_ask(&own, hubs) => {}
        }
        tracing::warn!("the bootstrap credentials no longer work; asking with the old certificate");
        self.join(&own, &stored).await
    }
}

async fn until_only_retired_may_ask(own: &Access, hubs: &[Access]) {
    let as_retired = own.link().client();
    let bootstrap = hubs.iter().find(|hub| hub.route.server == own.route.server);
    let as_bootstrap = bootstrap.map(|hub| hub.link().client());
    loop {
        if may_ask(&as_retired).await == Some(true) {
            let is_refused = match &as_bootstrap {
                Some(client) => may_ask(client).await == Some(false),
                None => true,
            };
            if is_refused {
                return;
            }
        }
        tokio::time::sleep(RECHECK_RIGHTS).await;
    }
}
