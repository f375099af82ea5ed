//! Lets the hub's administrator use every member through the hub. A real installation binds nothing.

use std::time::Duration;

use kube::Client;
use tokio::time::{sleep, timeout};
use towline_api::{
    access::{HUB_PREFIX, proxy_path},
    cluster::ManagedCluster,
};
use towline_connect::under_path;
use towline_control::{Failure, Key, Manifest, Objects, install, rbac};

/// A member that its user has broken on purpose must not keep the sandbox from starting.
const TUNNEL_WITHIN: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(150);

pub(super) async fn bind_administrator(member: &Client) -> Result<(), Failure> {
    let user = format!("{HUB_PREFIX}admin");
    let binding = rbac::cluster_binding(&user, "cluster-admin", rbac::subject("User", &user));
    install::object(member, &Manifest::of(&binding)).await.map(drop)
}

/// Returns whether the member answers through the hub, or need not since it is not accepted.
pub(super) async fn wait_for_tunnel(hub: &Client, member: &str) -> bool {
    let found = Objects::of::<ManagedCluster>(hub).get(&Key::global(member)).await;
    if found.is_ok_and(|cluster| cluster.is_none_or(|it| it["spec"]["hubAcceptsClient"] != true)) {
        return true;
    }
    let through_hub = under_path(hub, &proxy_path(member), "");
    let answers = async {
        while through_hub.apiserver_version().await.is_err() {
            sleep(POLL).await;
        }
    };
    timeout(TUNNEL_WITHIN, answers).await.is_ok()
}
