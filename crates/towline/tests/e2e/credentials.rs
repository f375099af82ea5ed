//! Every way in which a kubeconfig can say who we are.

use std::{fs, os::unix::fs::symlink, path::Path};

use towline_connect::Kubeconfig;

use crate::support::*;

/// A kubeconfig for the member in `folder`, which names its CA by a relative path.
fn kubeconfig(folder: &Path, user: Value) -> std::path::PathBuf {
    fs::copy(member().pki("ca.crt"), folder.join("ca.crt")).unwrap();
    let config = json!({
        "current-context": "main",
        "contexts": [{"name": "main", "context": {"cluster": "main", "user": "main"}}],
        "clusters": [{"name": "main", "cluster": {"server": member().address().to_string(), "certificate-authority": "ca.crt"}}],
        "users": [{"name": "main", "user": user}],
    });
    write(folder.join("config"), config.to_string())
}

fn open(folder: &Path, user: Value) -> Api {
    Api::new(&Kubeconfig::read(&kubeconfig(folder, user)).unwrap().access(None).unwrap())
}

async fn until_known_as(api: &Api, user: &str) {
    until(
        user,
        async || api.whoami().await.ok(),
        |name| name.as_ref().is_some_and(|name| name.contains(user)),
    )
    .await;
}

#[tokio::test]
async fn a_token_file_is_trimmed_and_followed() {
    let (folder, admin) = (scratch("token-file"), member().api());
    write(folder.join("token"), format!("{}\r\n", admin.account("default/first-token").await));
    let api = open(&folder, json!({"tokenFile": "token", "token": "loses"}));
    until_known_as(&api, "first-token").await;
    write(folder.join("token"), admin.account("default/second-token").await);
    until_known_as(&api, "second-token").await;
}

#[tokio::test]
async fn a_rotated_certificate_file_replaces_the_open_connection() {
    let (folder, mut cluster) =
        (scratch("certificate-file"), Cluster::new("certificate-donor").await);
    cluster.join(&[]).await;
    let identity = cluster.identity().await;
    let path = identity.mount(folder.clone());
    let api = Api::new(&Kubeconfig::read(&path).unwrap().access(None).unwrap());
    until_known_as(&api, "certificate-donor").await;
    for (from, to) in [("admin.crt", "tls.crt"), ("admin.key", "tls.key")] {
        fs::copy(hub().plane.pki(from), folder.join(to)).unwrap();
    }
    until_known_as(&api, "admin").await;
}

fn plugin(folder: &Path, status: Value) -> Value {
    let script = "cd \"$FOLDER\"; echo \"$KUBERNETES_EXEC_INFO\" >> runs; cat answer; mv next answer 2>/dev/null; exit 0";
    // A link, since a file that was just written cannot be run while another thread forks.
    symlink("/bin/sh", folder.join("sh")).unwrap();
    write(folder.join("answer"), json!({"kind": "ExecCredential", "status": status}).to_string());
    let version = "client.authentication.k8s.io/v1";
    json!({"exec": {"apiVersion": version, "command": "./sh", "args": ["-c", script], "env": [{"name": "FOLDER", "value": folder}], "provideClusterInfo": true, "interactiveMode": "Never"}})
}

#[tokio::test]
async fn a_plugin_runs_once_and_again_when_its_token_is_rejected() {
    let (folder, token) = (scratch("exec-token"), member().api().account("default/plugged").await);
    let api = open(&folder, plugin(&folder, json!({"token": "stale"})));
    write(folder.join("next"), json!({"status": {"token": token}}).to_string());
    for answer in futures::future::join_all((0..50).map(|_| api.whoami())).await {
        assert_eq!(answer.unwrap(), "system:serviceaccount:default:plugged");
    }
    let runs = fs::read_to_string(folder.join("runs")).unwrap();
    assert_eq!(runs.lines().count(), 2);
    assert_says(runs, &member().address().to_string());
}

#[tokio::test]
async fn a_plugin_can_give_a_certificate_or_say_how_to_install_it() {
    let (folder, read) =
        (scratch("exec-certificate"), |file| fs::read_to_string(member().pki(file)).unwrap());
    let mut user = plugin(
        &folder,
        json!({"clientCertificateData": read("admin.crt"), "clientKeyData": read("admin.key")}),
    );
    user["as"] = json!("someone");
    assert_eq!(open(&folder, user.clone()).whoami().await.unwrap(), "someone");
    (user["exec"]["command"], user["exec"]["installHint"]) =
        (json!("towline-no-such-plugin"), json!("Ask your admin."));
    towline(&kubeconfig(&folder, user), &["get", "clusters"])
        .await
        .fails_with("was not found. Ask your admin.");
}

#[tokio::test]
async fn a_kubeconfig_list_is_merged_and_a_context_can_be_chosen_anywhere_on_the_line() {
    let list = std::env::join_paths([
        &world().folder.join("missing"),
        &member().kubeconfig,
        &hub().plane.kubeconfig,
    ])
    .unwrap();
    let get = async |args: &[&str]| run(command(TOWLINE).env("KUBECONFIG", &list).args(args)).await;
    get(&["get", "clusters"]).await.fails_with("this cluster is not a hub");
    get(&["--context", "shared-hub", "get", "clusters"]).await.ok();
    get(&["get", "clusters", "--context=shared-hub"]).await.ok();
    get(&["get", "--context=typo", "clusters"])
        .await
        .fails_with("there is no context named \"typo\"");
}
