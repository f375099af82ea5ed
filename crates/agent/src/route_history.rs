//! How the hub has changed the agent's route. The bootstrap kubeconfig still has the old one, which
//! must not undo the change until someone edits it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_connect::{Access, Kubeconfig, Route};
use towline_control::json;

/// The key in the identity Secret, so that one write changes both the route and its history.
pub(crate) const SECRET_KEY: &str = "route-history";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RouteHistory {
    /// Digests of the bootstrap routes that the stored route stands in for.
    replaces: Vec<String>,
    pub(crate) former: Option<FormerRoute>,
}

/// The route to go back to if the new one fails.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FormerRoute {
    kubeconfig: String,
    pub(crate) kept_until: Timestamp,
}

impl FormerRoute {
    pub(crate) fn new(route: &Route, kept_until: Timestamp) -> Self {
        Self { kubeconfig: route.kubeconfig(&towline_connect::StoredUser::Token("")), kept_until }
    }

    pub(crate) fn route(&self) -> Option<Route> {
        read_route([("kubeconfig".into(), self.kubeconfig.clone().into())].into())
    }
}

impl RouteHistory {
    /// The bootstrap kubeconfigs, with `current` in place of the routes that it stands in for.
    pub(crate) fn apply_to(&self, bootstraps: &[Access], current: &Route) -> Vec<Access> {
        let mut hubs = bootstraps.to_vec();
        for hub in hubs.iter_mut().filter(|hub| self.stands_in_for(&hub.route)) {
            hub.route = current.clone();
        }
        hubs
    }

    /// The history once `current` is changed. It also overrides an edit that the agent could not follow.
    pub(crate) fn before_change(&self, bootstraps: &[Access], current: &Route) -> Self {
        let is_of_our_hub = |route: &&Route| {
            bootstraps.len() == 1 || route.server == current.server || self.stands_in_for(route)
        };
        let ours = bootstraps.iter().map(|hub| &hub.route).filter(is_of_our_hub);
        let mut replaces: Vec<_> = ours.map(digest).collect();
        if replaces.is_empty() {
            // A kubeconfig that cannot be read now may come back as it was.
            replaces = if self.replaces.is_empty() {
                vec![digest(current)]
            } else {
                self.replaces.clone()
            };
        }
        Self { replaces, former: self.former.clone() }
    }

    fn stands_in_for(&self, route: &Route) -> bool {
        !self.replaces.is_empty() && self.replaces.contains(&digest(route))
    }
}

/// The route that an agent uses in place of this bootstrap route, going by the data of its identity
/// Secret. It is `None` unless the hub has changed it.
pub fn rerouted(bootstrap: &Route, identity: BTreeMap<String, Vec<u8>>) -> Option<Route> {
    let history: RouteHistory = serde_json::from_slice(identity.get(SECRET_KEY)?).ok()?;
    read_route(identity).filter(|_| history.stands_in_for(bootstrap))
}

pub(crate) fn read_route(secret_data: BTreeMap<String, Vec<u8>>) -> Option<Route> {
    Kubeconfig::from_secret("", secret_data).and_then(|config| config.route()).ok()
}

fn digest(route: &Route) -> String {
    json::digest(&json!([
        route.name,
        route.server.as_str(),
        route.ca.as_ref().map(json::sha256_hex),
        route.proxy.as_ref().map(|proxy| proxy.expose()),
        route.tls_server_name,
        route.insecure_skip_tls_verify,
        route.extensions,
    ]))
}

#[cfg(test)]
mod tests {
    use towline_connect::Credentials;

    use super::*;

    fn route(server: &str, proxy: &str) -> Route {
        let direct = Route::new("hub", format!("https://{server}").parse().unwrap(), None);
        Route { proxy: format!("http://{proxy}:1").parse().ok(), ..direct }
    }

    fn hubs(routes: &[&Route]) -> Vec<Access> {
        let access = |route: &&Route| Access {
            route: (*route).clone(),
            credentials: Credentials::default(),
            namespace: None,
        };
        routes.iter().map(access).collect()
    }

    #[test]
    fn a_changed_route_stands_in_for_its_own_bootstrap_route_until_that_is_edited() {
        let [first, second, third] = ["a", "b", "c"].map(|proxy| route("hub", proxy));
        let standby = route("standby", "a");
        let bootstraps = hubs(&[&first, &standby]);
        let history = RouteHistory::default().before_change(&bootstraps, &first);
        assert_eq!(history.apply_to(&bootstraps, &second), hubs(&[&second, &standby]));

        let history = history.before_change(&bootstraps, &second);
        assert_eq!(history.apply_to(&bootstraps, &third), hubs(&[&third, &standby]));
        assert_eq!(history.apply_to(&hubs(&[&second]), &third), hubs(&[&second]));
        assert!(history.before_change(&[], &third) == history);
        assert_eq!(FormerRoute::new(&first, Timestamp::MAX).route(), Some(first));
    }
}
