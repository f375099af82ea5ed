use base64::{Engine, prelude::BASE64_STANDARD};
use towline_connect::{Credentials, Link};
use towline_pki::{Certificate, Request};
use towline_sandbox::Role;

use crate::support::*;

const NOTE: &str = "agent.open-cluster-management.io/note";
const SITE: &str = "agent.open-cluster-management.io/site";

#[tokio::test]
async fn a_join_leaves_what_ocm_would() {
    let mut cluster = Cluster::new("plain").await;
    cluster.start(&[
        &format!("--cluster-annotations=\"{NOTE}=a,b=\"\"c\"\" 東京\",other/key=1"),
        &format!("--cluster-annotations={SITE}=x,y"),
        "--cluster-annotations=agent.open-cluster-management.io.example/key=1",
        "--spoke-external-server-urls=https://plain.example:6443",
    ]);
    let first = cluster.hub.until_present(CLUSTER, "plain").await;
    assert_eq!(first["metadata"]["annotations"], json!({NOTE: "a,b=\"c\" 東京", SITE: "x,y"}));
    assert_eq!(first["spec"]["hubAcceptsClient"], false);
    assert_eq!(
        first["spec"]["managedClusterClientConfigs"][0]["url"],
        "https://plain.example:6443"
    );
    assert_says(
        cluster.log(),
        "\"other/key\": its key must start with agent.open-cluster-management.io/",
    );
    cluster.until_requests(1).await;
    assert!(cluster.local.get(SECRET, "plain/hub-kubeconfig-secret").await.is_null());

    let said = cluster.accept().await;
    assert_says(&said, &hub().token.user());
    assert_says(&said, &format!("{SITE}=x,y"));
    let identity = cluster.identity().await;
    assert_eq!(
        identity.0.keys().collect::<Vec<_>>(),
        ["agent-name", "cluster-name", "kubeconfig", "tls.crt", "tls.key"]
    );
    let subject = Certificate::from_pem(identity.text("tls.crt").as_bytes()).unwrap().subject;
    assert_eq!(
        subject.common_name,
        format!("system:open-cluster-management:plain:{}", identity.text("agent-name"))
    );
    assert!(subject.organizations.iter().eq(
        ["managed-clusters", "plain"].map(|g| format!("system:open-cluster-management:{g}")).iter()
    ));

    let joined =
        cluster.hub.until(CLUSTER, "plain", |c| items(&c["spec"]["taints"]).is_empty()).await;
    assert!(
        items(&joined["metadata"]["finalizers"])
            .contains(&json!("cluster.open-cluster-management.io/api-resource-cleanup"))
    );
    assert_eq!(
        joined["metadata"]["labels"],
        json!({"cluster.open-cluster-management.io/clusterset": "default"})
    );
    assert_says(text(&joined["status"]["version"]["kubernetes"]), "v1.");
    cluster
        .hub
        .until_condition(CLUSTER, "plain", "ManagedClusterConditionClockSynced", "True")
        .await;
    let binding = cluster
        .hub
        .get(ROLE_BINDING, "plain/open-cluster-management:managedcluster:plain:work")
        .await;
    assert_eq!(binding["subjects"][0]["name"], "system:open-cluster-management:plain");
    let agent = Api::new(&identity.access());
    assert_eq!(agent.objects(WORK).get(&key("default/any")).await.unwrap_err().code(), Some(403));
}

#[tokio::test]
async fn a_restart_at_any_point_keeps_the_name_and_the_key() {
    let mut cluster = Cluster::new("restarted").await;
    cluster.start(&[]);
    let request = cluster.until_requests(1).await.remove(0);
    cluster.start(&[]);
    until(
        "a second start",
        async || cluster.log(),
        |log| log.matches("waiting for approval").count() == 2,
    )
    .await;
    // Approved while the agent is down.
    cluster.agent = None;
    hub().towline(&["accept", "restarted"]).await.ok();
    cluster.start(&[]);
    let identity = cluster.identity().await;
    cluster.start(&[]);
    cluster.prove_delivery("again").await;

    let asked =
        Request::from_pem(&BASE64_STANDARD.decode(text(&request["spec"]["request"])).unwrap())
            .unwrap();
    assert_eq!(
        towline_pki::PrivateKey::from_pem(identity.text("tls.key").as_bytes())
            .unwrap()
            .public_key(),
        asked.public_key
    );
    assert_eq!((cluster.identity().await, cluster.requests().await.len()), (identity, 1));
}

#[tokio::test]
async fn an_agent_waits_for_its_hub_says_why_and_stops_cleanly() {
    let mut cluster = Cluster::new("patient").await;
    cluster.way.block();
    cluster.start(&["--log-format=json"]);
    cluster.until_logged("denied CONNECT").await;
    cluster.way.unblock();
    cluster.accept().await;
    cluster.log().lines().for_each(|line| {
        assert!(serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
    });

    let agent = std::cell::RefCell::new(cluster.agent.take().unwrap());
    agent.borrow_mut().terminate();
    assert!(
        until("the exit", async || agent.borrow_mut().exit_status(), Option::is_some)
            .await
            .unwrap()
            .success()
    );
}

#[tokio::test]
async fn accept_leaves_requests_for_anyone_else_pending() {
    let (hub_api, name) = (hub().api(), "impostor");
    let asker = Api(Link::new(
        hub().plane.access.route.clone(),
        Credentials::token(&hub().trusted_token.expose()),
    )
    .client());
    asker.create(CLUSTER, name, json!({})).await;
    let group = |cluster| format!("system:open-cluster-management:{cluster}");
    for (index, (cluster, extra_group, signer)) in [
        ("impostor-2", None, "kubernetes.io/kube-apiserver-client"),
        (name, Some("system:nodes"), "kubernetes.io/kube-apiserver-client"),
        (name, None, "example.com/signer"),
    ]
    .into_iter()
    .enumerate()
    {
        let mut subject =
            towline_pki::Subject::new(&format!("{}:a", group(cluster)), &[&group(cluster)]);
        subject.organizations.extend(extra_group.map(str::to_owned));
        let pem =
            Request::sign(&towline_pki::PrivateKey::generate().unwrap(), &subject, None).unwrap();
        let spec = json!({"request": BASE64_STANDARD.encode(pem), "signerName": signer, "usages": ["client auth"]});
        let labels = json!({"open-cluster-management.io/cluster-name": name});
        // Admission keeps a bootstrap token from asking another signer.
        let sender = if signer == "example.com/signer" { &hub_api } else { &asker };
        sender
            .create(
                CSR,
                &format!("{name}-{index}"),
                json!({"metadata": {"labels": labels}, "spec": spec}),
            )
            .await;
    }
    let error = hub().towline(&["accept", name]).await.fails_with("no valid request");
    ["impostor-2", "system:nodes", "example.com/signer"]
        .into_iter()
        .for_each(|cause| assert_says(&error, cause));
    pause(1).await;
    for index in 0..3 {
        assert!(
            hub_api.get(CSR, &format!("{name}-{index}")).await["status"]["conditions"].is_null()
        );
    }
    assert_ne!(hub_api.get(CLUSTER, name).await["spec"]["hubAcceptsClient"], true);
}

#[tokio::test]
async fn annotations_and_labels_are_set_once_or_kept_in_step() {
    let mut cluster = Cluster::new("noted").await;
    cluster
        .hub
        .create(CLUSTER, "noted", json!({"metadata": {"annotations": {"owner": "admin"}}}))
        .await;
    let both = format!("--cluster-annotations={NOTE}=1,{SITE}=1");
    cluster.join(&[&both, "--cluster-labels=zone=a,tier=gold"]).await;
    let metadata = async |holds: &dyn Fn(&Value) -> bool| {
        let read = async || {
            let mut metadata = hub().api().get(CLUSTER, "noted").await["metadata"].take();
            towline_control::json::map_at(&mut metadata, &["annotations"])
                .remove("towline.dev/recovery");
            metadata
        };
        until("its metadata", read, holds).await
    };
    metadata(&|m| m["annotations"][NOTE] == "1" && m["labels"]["zone"] == "a").await;
    cluster.until_logged("cannot change cluster label tier").await;
    // An agent that is killed before it has noted its keys sets them again, so that none is lost.
    cluster.until_noted("announced").await;

    cluster
        .hub
        .patch(CLUSTER, "noted", json!({"metadata": {"annotations": {NOTE: "edited", SITE: null}}}))
        .await;
    cluster.start(&[&both, "--cluster-labels=zone=a,tier=gold"]);
    cluster.prove_delivery("restarted").await;
    assert_eq!(metadata(&|_| true).await["annotations"], json!({"owner": "admin", NOTE: "edited"}));

    cluster.start(&[&both, "--cluster-labels=zone=b", "--sync-cluster-metadata"]);
    metadata(&|m| {
        m["annotations"] == json!({"owner": "admin", NOTE: "1", SITE: "1"})
            && m["labels"]["zone"] == "b"
    })
    .await;
    cluster.start(&[&format!("--cluster-annotations={NOTE}=2"), "--sync-cluster-metadata"]);
    let synced = metadata(&|m| {
        m["annotations"] == json!({"owner": "admin", NOTE: "2"}) && m["labels"]["zone"].is_null()
    })
    .await;
    assert_eq!(
        synced["labels"],
        json!({"cluster.open-cluster-management.io/clusterset": "default"})
    );
}

#[tokio::test]
async fn the_status_follows_nodes_claims_properties_and_the_api_server() {
    const NODE: Kind = Kind("v1", "Node", "nodes");
    const PROPERTY: Kind = Kind("about.k8s.io/v1alpha1", "ClusterProperty", "clusterproperties");
    let plane = Plane::start("reported-plane", Role::Hub, YEAR).await;
    let mut cluster = Cluster::on(hub(), &plane, "reported").await;
    let mut properties = crd(PROPERTY, "Cluster");
    properties["metadata"]["annotations"] =
        json!({"api-approved.kubernetes.io": "unapproved, for a test"});
    cluster.local.objects(CRD).create(&properties).await.unwrap();
    cluster
        .join(&[
            "--max-custom-cluster-claims=2",
            "--reserved-cluster-claim-suffixes=.corp",
            "--feature-gates=ClusterProperty=true",
        ])
        .await;

    for (name, unschedulable) in [("a", false), ("b", true)] {
        let status =
            json!({"capacity": {"cpu": "2", "memory": "1536Mi"}, "allocatable": {"cpu": "1900m"}});
        cluster
            .local
            .create(NODE, name, json!({"spec": {"unschedulable": unschedulable}, "status": status}))
            .await;
    }
    for name in ["a", "b", "c", "id.k8s.io", "z.corp"] {
        cluster.local.create(CLAIM, name, json!({"spec": {"value": "claim"}})).await;
    }
    let hidden = json!({"metadata": {"labels": {"open-cluster-management.io/spoke-only": ""}}, "spec": {"value": "x"}});
    cluster.local.create(CLAIM, "0-private", hidden).await;
    cluster.local.create(PROPERTY, "b", json!({"spec": {"value": "property"}})).await;
    let claims = [("id.k8s.io", "claim"), ("z.corp", "claim"), ("a", "claim"), ("b", "property")]
        .map(|(n, v)| json!({"name": n, "value": v}));
    let expected = json!([{"cpu": "4", "memory": "3Gi"}, {"cpu": "1900m"}, claims]);
    let reported = |c: &Value| {
        let claims = items(&c["status"]["clusterClaims"]).iter();
        let claims: Vec<_> =
            claims.filter(|claim| !text(&claim["name"]).starts_with("towline.dev/")).collect();
        json!([c["status"]["capacity"], c["status"]["allocatable"], claims])
    };
    cluster.hub.until(CLUSTER, "reported", |c| reported(c) == expected).await;

    plane.stop();
    let down = cluster
        .hub
        .until(CLUSTER, "reported", |c| {
            c["spec"]["taints"][0]["key"] == "cluster.open-cluster-management.io/unavailable"
        })
        .await;
    assert_says(text(&condition(&down["status"], AVAILABLE)["message"]), "connection refused");
    assert_eq!(reported(&down), expected);
}
