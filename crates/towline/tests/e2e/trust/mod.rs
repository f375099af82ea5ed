//! What each identity may do, and how its rights are taken away.

mod hostile;
mod revocation;
mod rights;

use base64::{Engine, prelude::BASE64_STANDARD};
use towline_connect::{Credentials, Link, RequestError};
use towline_pki::{PrivateKey, Request, Subject};
use towline_sandbox::BootstrapToken;

use crate::support::*;

const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
const CLUSTER_LABEL: &str = "open-cluster-management.io/cluster-name";
const ADDON_LABEL: &str = "open-cluster-management.io/addon-name";

fn with(credentials: Credentials) -> Api {
    Api(Link::new(hub().plane.access.route.clone(), credentials).client())
}

fn with_token(token: &BootstrapToken) -> Api {
    with(Credentials::token(&token.expose()))
}

fn group_of(cluster: &str) -> String {
    format!("system:open-cluster-management:{cluster}")
}

fn agent_subject(cluster: &str, agent: &str) -> Subject {
    let group = group_of(cluster);
    Subject::new(&format!("{group}:{agent}"), &[&group, &group_of("managed-clusters")])
}

fn addon_group(cluster: &str) -> String {
    format!("system:open-cluster-management:cluster:{cluster}:addon:probe")
}

/// The fields of a certificate request.
fn request(key: &PrivateKey, subject: &Subject, signer: &str, labels: Value) -> Value {
    let pem = BASE64_STANDARD.encode(Request::sign(key, subject, None).unwrap());
    let spec = json!({"request": pem, "signerName": signer, "usages": ["client auth"]});
    json!({"metadata": {"labels": labels}, "spec": spec})
}

/// Sends a request to be an agent of the cluster, and returns its key.
async fn ask(sender: &Api, name: &str, cluster: &str, agent: &str) -> PrivateKey {
    let key = PrivateKey::generate().unwrap();
    let labels = json!({CLUSTER_LABEL: cluster});
    let fields = request(&key, &agent_subject(cluster, agent), CLIENT_SIGNER, labels);
    sender.create(CSR, name, fields).await;
    key
}

async fn issued(name: &str, key: &PrivateKey) -> Api {
    let signed = hub().api().until(CSR, name, |r| r["status"]["certificate"].is_string()).await;
    let pem = BASE64_STANDARD.decode(text(&signed["status"]["certificate"])).unwrap();
    with(Credentials::certificate(pem, key.pem()))
}

/// Joins a cluster that has no agent process, and returns a client with the agent's certificate.
async fn join_by_hand(cluster: &str) -> Api {
    let token = with_token(&hub().token);
    token.create(CLUSTER, cluster, json!({"spec": {}})).await;
    let name = format!("{cluster}-first");
    let key = ask(&token, &name, cluster, "first").await;
    hub().towline(&["accept", cluster]).await.ok();
    let agent = issued(&name, &key).await;
    hub().api().until_condition(CLUSTER, cluster, "HubAcceptedManagedCluster", "True").await;
    hub().api().until_present(LEASE, &format!("{cluster}/managed-cluster-lease")).await;
    until_reads(&agent, WORK, &format!("{cluster}/any"), true).await;
    until_reads(&agent, CLUSTER, cluster, true).await;
    agent
}

/// Plays an add-on's manager: approves the agent's request, and lets the add-on read its own kind.
async fn install_addon(agent: &Api, cluster: &str) -> Api {
    let admin = hub().api();
    let group = addon_group(cluster);
    let key = PrivateKey::generate().unwrap();
    let subject = Subject::new(&format!("{group}:agent:probe"), &[&group]);
    let labels = json!({CLUSTER_LABEL: cluster, ADDON_LABEL: "probe"});
    let name = format!("addon-{cluster}-probe");
    let fields = request(&key, &subject, CLIENT_SIGNER, labels);
    admin.approve(&agent.create(CSR, &name, fields).await).await;
    let rules = json!([rule(&[ADDON.group()], &[ADDON.2], &["get"])]);
    bind(cluster, "probe", json!([{"kind": "Group", "name": group}]), rules).await;
    let addon = issued(&name, &key).await;
    until_reads(&addon, ADDON, &format!("{cluster}/probe"), true).await;
    addon
}

/// A Role and a RoleBinding of one name.
async fn bind(namespace: &str, name: &str, subjects: Value, rules: Value) {
    let path = format!("{namespace}/{name}");
    hub().api().create(ROLE, &path, json!({"rules": rules})).await;
    let binding = json!({"roleRef": {"kind": "Role", "name": name}, "subjects": subjects});
    hub().api().create(ROLE_BINDING, &path, binding).await;
}

/// Whether the request succeeded. Only a lack of rights may have stopped it.
#[track_caller]
fn is_allowed<T>(outcome: Result<T, RequestError>) -> bool {
    let Err(error) = outcome else { return true };
    assert_eq!(error.code(), Some(403), "{error}");
    false
}

async fn until_reads(api: &Api, kind: Kind, path: &str, expected: bool) {
    let read = async || is_allowed(api.objects(kind).get(&key(path)).await);
    until(&format!("the right to read {} {path}", kind.1), read, |may| *may == expected).await;
}

async fn until_locked_out(agent: &Api, cluster: &str) {
    until_reads(agent, WORK, &format!("{cluster}/any"), false).await;
    until_reads(agent, LEASE, &format!("{cluster}/managed-cluster-lease"), false).await;
    until_reads(agent, CSR, "any", false).await;
}

fn is_pending(request: &Value) -> bool {
    request["status"]["conditions"].is_null()
}
