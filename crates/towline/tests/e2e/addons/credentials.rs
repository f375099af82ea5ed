use towline_control::Scope;

use crate::support::*;

const LABEL: &str = "feature.open-cluster-management.io/addon-probe";

/// Plays the add-on's manager.
async fn register(cluster: &Cluster<'_>, namespace: &str, registration: Value) {
    let path = cluster.there("probe");
    cluster
        .hub
        .objects(ADDON)
        .create_if_absent(&ADDON.object(&path, json!({"spec": {}})))
        .await
        .unwrap();
    cluster
        .hub
        .patch_status(
            ADDON,
            &path,
            json!({"namespace": namespace, "registrations": [registration]}),
        )
        .await;
}

async fn pending(cluster: &Cluster<'_>) -> Vec<Value> {
    let labels = format!(
        "open-cluster-management.io/cluster-name={},open-cluster-management.io/addon-name=probe",
        cluster.name
    );
    let mut all = cluster.hub.list(CSR, Scope::labels(labels)).await;
    all.retain(|request| request["status"]["conditions"].is_null());
    all
}

pub(super) async fn approve_next(cluster: &Cluster<'_>) {
    cluster
        .hub
        .approve(
            &until("a request", async || pending(cluster).await, |all| all.len() == 1).await[0],
        )
        .await;
}

pub(super) async fn until_user(cluster: &Cluster<'_>, path: &str, user: &str) -> Secret {
    let read = async || {
        let secret = Secret::of(&cluster.local.until_present(SECRET, path).await);
        (Api::new(&secret.access()).whoami().await.unwrap_or_default(), secret)
    };
    until(user, read, |(name, _)| name == user).await.1
}

#[tokio::test]
async fn credentials_inherit_the_route_follow_changes_and_go_with_the_addon() {
    let mut cluster = Cluster::joined("extended", &[]).await;
    let path = "extended-late/probe-hub-kubeconfig";
    register(&cluster, "extended-late", json!({"type": "kubeClient"})).await;
    approve_next(&cluster).await;
    let failed = cluster
        .hub
        .until_condition(ADDON, "extended/probe", "ClusterCertificateRotated", "False")
        .await;
    assert_says(text(&failed["message"]), "\"extended-late\" not found");
    cluster.local.create(NAMESPACE, "extended-late", json!({})).await;
    let first = until_user(
        &cluster,
        path,
        "system:open-cluster-management:cluster:extended:addon:probe:agent:probe",
    )
    .await;
    assert_eq!(first.access().route, cluster.way.route);
    assert_eq!(
        cluster.hub.get(ADDON, "extended/probe").await["status"]["registrations"][0]["kubeClient"]
            ["driver"],
        "csr"
    );

    let way = cluster.way.another(&hub().plane, "https", true).await;
    cluster.offer(&way.route, &hub().token.expose());
    let moved = Secret::of(
        &cluster
            .local
            .until(SECRET, path, |secret| Secret::of(secret).access().route == way.route)
            .await,
    );
    assert_eq!(moved.text("tls.crt"), first.text("tls.crt"));

    register(
        &cluster,
        "extended",
        json!({"type": "kubeClient", "kubeClient": {"subject": {"user": "probe-2"}}}),
    )
    .await;
    approve_next(&cluster).await;
    until_user(&cluster, "extended/probe-hub-kubeconfig", "probe-2").await;
    cluster.local.until_gone(SECRET, path).await;

    cluster.agent = None;
    cluster.hub.delete(ADDON, "extended/probe").await;
    cluster.start(&[]);
    cluster.local.until_gone(SECRET, "extended/probe-hub-kubeconfig").await;
}

#[tokio::test]
async fn a_certificate_is_renewed_and_a_token_takes_its_place_under_the_other_driver() {
    let mut cluster = Cluster::on(brief_hub(), member(), "rotated").await;
    let path = cluster.here("probe-hub-kubeconfig");
    cluster.join(&[]).await;
    register(&cluster, "rotated", json!({"type": "kubeClient"})).await;
    approve_next(&cluster).await;
    let first = cluster.local.until_present(SECRET, &path).await;
    approve_next(&cluster).await;
    cluster
        .local
        .until(SECRET, &path, |secret| secret["data"]["tls.key"] != first["data"]["tls.key"])
        .await;

    cluster.start(&["--addon-kubeclient-registration-auth=token"]);
    let user = "system:serviceaccount:rotated:probe-agent";
    cluster
        .hub
        .until(ADDON, "rotated/probe", |addon| {
            addon["status"]["registrations"][0]["kubeClient"]["subject"]["user"] == user
        })
        .await;
    let mut tokens = Vec::new();
    for is_replaced in [false, true] {
        if is_replaced {
            cluster.hub.delete(ACCOUNT, "rotated/probe-agent").await;
        }
        cluster
            .local
            .until(SECRET, &path, |s| {
                s["data"]["token"].is_string() && !tokens.contains(&Secret::of(s))
            })
            .await;
        tokens.push(until_user(&cluster, &path, user).await);
    }
    assert_eq!(tokens[1].0.keys().collect::<Vec<_>>(), ["cluster-name", "kubeconfig", "token"]);

    cluster.start(&[]);
    for (kind, name) in
        [(ACCOUNT, "probe-agent"), (ROLE, "probe-token-role"), (ROLE_BINDING, "probe-token-role")]
    {
        cluster.hub.until_gone(kind, &cluster.there(name)).await;
    }
}

#[tokio::test]
async fn requests_stop_at_ten_that_wait() {
    let cluster = Cluster::joined("asking-much", &[]).await;
    let custom = |user: usize| json!({"type": "customSigner", "customSigner": {"signerName": "example.com/signer", "subject": {"user": user.to_string()}}});
    for count in 1..=10 {
        register(&cluster, "asking-much", custom(count)).await;
        until("a request", async || pending(&cluster).await.len(), |pending| *pending == count)
            .await;
    }
    register(&cluster, "asking-much", custom(11)).await;
    let stopped = cluster
        .hub
        .until_condition(ADDON, "asking-much/probe", "ClusterCertificateRotated", "False")
        .await;
    assert_says(text(&stopped["message"]), "10 earlier requests");
    let first = pending(&cluster).await.remove(0);
    assert_eq!(first["spec"]["signerName"], "example.com/signer");
    cluster.hub.approve(&first).await;
    until("an eleventh request", async || cluster.requests().await.len(), |all| *all == 12).await;
}

#[tokio::test]
async fn an_addons_lease_sets_its_condition_and_the_clusters_label() {
    let mut cluster = Cluster::joined("watched", &[]).await;
    let labelled = async |value: Value| {
        hub().api().until(CLUSTER, "watched", |c| c["metadata"]["labels"][LABEL] == value).await
    };
    register(&cluster, "watched", json!({"type": "kubeClient"})).await;
    let missing = cluster.hub.until_condition(ADDON, "watched/probe", "Available", "Unknown").await;
    assert_eq!(missing["reason"], "ManagedClusterAddOnLeaseNotFound");
    cluster.local.create(LEASE, "watched/probe", json!({})).await;
    labelled(json!("unhealthy")).await;
    let renew = async |ago: i64| {
        let time = format!("{:.6}", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(ago));
        member().api().patch(LEASE, "watched/probe", json!({"spec": {"renewTime": time}})).await
    };
    renew(0).await;
    labelled(json!("available")).await;
    renew(298).await;
    labelled(json!("unhealthy")).await;

    cluster.agent = None;
    cluster.set_lease_seconds(1).await;
    labelled(json!("unreachable")).await;
    cluster.hub.delete(ADDON, "watched/probe").await;
    labelled(Value::Null).await;
}

#[tokio::test]
async fn a_custom_signers_certificate_gets_a_secret_of_its_own() {
    let cluster = Cluster::joined("signed", &[]).await;
    // A signer that the hub's controller manager serves.
    let subject = json!({"user": "probe", "groups": ["a", "b"], "organizationUnits": ["unit"]});
    let signer = json!({"signerName": "kubernetes.io/kube-apiserver-client", "subject": subject});
    register(&cluster, "signed", json!({"type": "customSigner", "customSigner": signer})).await;
    approve_next(&cluster).await;
    let path = "signed/probe-kubernetes.io-kube-apiserver-client-client-cert";
    let secret = Secret::of(&cluster.local.until_present(SECRET, path).await);
    assert_eq!(secret.0.keys().collect::<Vec<_>>(), ["cluster-name", "tls.crt", "tls.key"]);
    let mut expected = towline_pki::Subject::new("probe", &["a", "b"]);
    expected.units.insert("unit".into());
    assert_eq!(
        towline_pki::Certificate::from_pem(secret.text("tls.crt").as_bytes()).unwrap().subject,
        expected
    );
}

#[tokio::test]
async fn a_hosted_addon_has_its_secret_and_its_lease_on_the_hosting_cluster() {
    let planes = members(2);
    let mut cluster = Cluster::on(hub(), planes[1], "lodger").await;
    let (hosting, managed) = (cluster.local.clone(), planes[0].api());
    managed.create(NAMESPACE, "lodger", json!({})).await;
    cluster.join(&[&format!("--spoke-kubeconfig={}", planes[0].kubeconfig.display())]).await;
    let annotation = "addon.open-cluster-management.io/hosting-cluster-name";
    cluster
        .hub
        .create(ADDON, "lodger/probe", json!({"metadata": {"annotations": {annotation: "host"}}}))
        .await;
    register(&cluster, "lodger", json!({"type": "kubeClient"})).await;
    approve_next(&cluster).await;
    let path = "lodger/probe-hub-kubeconfig";
    hosting.until_present(SECRET, path).await;
    assert!(managed.get(SECRET, path).await.is_null());
    let renewed = json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
    hosting.create(LEASE, "lodger/probe", renewed).await;
    cluster.hub.until_condition(ADDON, "lodger/probe", "Available", "True").await;

    cluster.agent = None;
    cluster.hub.delete(ADDON, "lodger/probe").await;
    cluster.start(&[&format!("--spoke-kubeconfig={}", planes[0].kubeconfig.display())]);
    hosting.until_gone(SECRET, path).await;
}
