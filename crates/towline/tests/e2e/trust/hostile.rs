//! Nothing that a cluster or a bootstrap token writes stops a denial, a removal or a listing.

use std::convert::Infallible;

use super::*;

const ACCEPTED: &str = "HubAcceptedManagedCluster";
const ETCD_LIMIT: usize = 1536 * 1024;
const NOTE: &str = "agent.open-cluster-management.io/note";

/// The API server stores this as an integer, and no integer type reads it.
fn undecodable_status() -> Value {
    let mut accepted = stated(ACCEPTED, "True");
    accepted["observedGeneration"] = json!(1.0000000001);
    json!({"conditions": [accepted]})
}

/// Annotations of exactly the size that Kubernetes allows.
fn full_annotations() -> Value {
    json!({NOTE: "x".repeat(256 * 1024 - NOTE.len())})
}

async fn held_work(agent: &Api, cluster: &str) -> String {
    let path = format!("{cluster}/held");
    let workload = json!({"manifests": [config_map("default/a", "1")]});
    hub().api().create(WORK, &path, json!({"spec": {"workload": workload}})).await;
    agent.patch(WORK, &path, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    path
}

/// Changes the cluster's status and puts a finalizer back, for as long as it may.
async fn keep_writing(agent: &Api, cluster: &str, work: &str) -> Infallible {
    let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    let mut round = 0;
    loop {
        round += 1;
        let status = json!({"version": {"kubernetes": round.to_string()}, "conditions": []});
        let patch = json!({"status": status});
        let written =
            agent.objects(CLUSTER).merge_subresource(&key(cluster), "status", &patch).await;
        let held = agent.objects(WORK).merge(&key(work), &hold).await;
        if written.is_err() && held.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Grows the status until not 32 more bytes fit into etcd.
async fn fill(agent: &Api, kind: Kind, path: &str) {
    let fits = async |bytes: usize| {
        let conditions = (0..64).map(|index| {
            let mut condition = stated(&format!("Filler{index}"), "True");
            condition["message"] =
                "x".repeat(bytes.saturating_sub(index * 30_000).min(30_000)).into();
            condition
        });
        let kept = [stated(ACCEPTED, "True")];
        let patch = json!({"status": {"conditions": conditions.chain(kept).collect::<Value>()}});
        match agent.objects(kind).merge_subresource(&key(path), "status", &patch).await {
            Ok(_) => true,
            Err(error) => {
                assert!(error.is_too_large(), "{error}");
                false
            }
        }
    };
    let start = 1_500_000;
    assert!(fits(start).await);
    // The server drops `managedFields` to make room, and etcd needs some for the key.
    let mut stored = agent.get(kind, path).await;
    stored["metadata"]["managedFields"] = Value::Null;
    let mut too_many = start + ETCD_LIMIT - stored.to_string().len() + 128;
    let mut fitting = too_many - 1024;
    while too_many - fitting > 32 {
        let middle = usize::midpoint(fitting, too_many);
        *(if fits(middle).await { &mut fitting } else { &mut too_many }) = middle;
    }
}

#[tokio::test]
async fn a_cluster_that_cannot_be_decoded_is_listed_denied_accepted_and_removed() {
    let admin = hub().api();
    let agent = join_by_hand("garbled").await;
    let work = held_work(&agent, "garbled").await;
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}, "spec": {}});
    admin.create(ADDON, "garbled/probe", held).await;
    let garble = async || {
        for (kind, path) in [(CLUSTER, "garbled"), (WORK, &work), (ADDON, "garbled/probe")] {
            agent.patch_status(kind, path, undecodable_status()).await;
        }
        let reserved = r#"{"$serde_json::private::RawValue":"1"}"#;
        agent.put_text(CLUSTER, "garbled", "/status/capacity", reserved).await.unwrap();
    };
    garble().await;
    let postdate =
        |lease: &mut Value| lease["spec"]["renewTime"] = "9999-12-31T23:59:59.000000Z".into();
    agent.try_update(LEASE, "garbled/managed-cluster-lease", postdate).await.unwrap();
    assert_says(hub().towline(&["get", "clusters"]).await.ok(), "garbled");
    hub().towline(&["deny", "garbled"]).await.ok();
    until_locked_out(&agent, "garbled").await;

    hub().towline(&["accept", "garbled"]).await.ok();
    until_reads(&agent, WORK, &work, true).await;
    until_reads(&agent, ADDON, "garbled/probe", true).await;
    until_reads(&agent, CSR, "any", true).await;
    garble().await;
    hub().towline(&["remove", "garbled", "--force", "--yes"]).await.ok();
    for (kind, path) in [(CLUSTER, "garbled"), (WORK, &work), (ADDON, "garbled/probe")] {
        assert!(admin.get(kind, path).await.is_null(), "{} {path}", kind.1);
    }
    until_locked_out(&agent, "garbled").await;
}

#[tokio::test]
async fn a_cluster_that_writes_without_pause_is_denied_and_removed() {
    let agent = join_by_hand("restless").await;
    let work = held_work(&agent, "restless").await;
    let commands = async {
        hub().towline(&["deny", "restless"]).await.ok();
        until_locked_out(&agent, "restless").await;
        // It had erased the condition, and would have looked like a cluster that waits.
        let denied = hub().api().until_condition(CLUSTER, "restless", ACCEPTED, "False").await;
        assert_eq!(denied["reason"], "HubClusterAdminDenied");
        hub().towline(&["accept", "restless"]).await.ok();
        until_reads(&agent, WORK, &work, true).await;
        hub().towline(&["remove", "restless", "--force", "--yes"]).await.ok();
    };
    tokio::select! {
        never = keep_writing(&agent, "restless", &work) => match never {},
        () = commands => {}
    }
    assert!(hub().api().get(WORK, &work).await.is_null());
    until_locked_out(&agent, "restless").await;
}

#[tokio::test]
async fn a_cluster_that_fills_its_objects_to_the_limit_is_removed() {
    let agent = join_by_hand("swollen").await;
    let work = held_work(&agent, "swollen").await;
    fill(&agent, WORK, &work).await;
    fill(&agent, CLUSTER, "swollen").await;
    let mark = json!({"metadata": {"annotations": {"towline.dev/removal": "remove,force"}}});
    let marked = hub().api().objects(CLUSTER).merge(&key("swollen"), &mark).await;
    assert!(marked.is_err_and(|error| error.is_too_large()), "the cluster is not full");
    hub().towline(&["remove", "swollen", "--force", "--keep-workloads", "--yes"]).await.ok();
    assert!(hub().api().get(WORK, &work).await.is_null());
    until_locked_out(&agent, "swollen").await;
}

#[tokio::test]
async fn a_cluster_that_hides_its_size_under_an_unreadable_key_is_removed() {
    let agent = join_by_hand("padded").await;
    let pad = async |digits: usize| {
        let capacity = format!(r#"{{"$serde_json::private::RawValue":"{}"}}"#, "1".repeat(digits));
        agent.put_text(CLUSTER, "padded", "/status/capacity", &capacity).await.is_ok()
    };
    let (mut fitting, mut too_many) = (ETCD_LIMIT - 8192, ETCD_LIMIT);
    assert!(pad(fitting).await);
    while too_many - fitting > 16 {
        let middle = usize::midpoint(fitting, too_many);
        *(if pad(middle).await { &mut fitting } else { &mut too_many }) = middle;
    }
    let mark = json!({"metadata": {"annotations": {"towline.dev/removal": "remove,force"}}});
    let marked = hub().api().objects(CLUSTER).merge(&key("padded"), &mark).await;
    assert!(marked.is_err_and(|error| error.is_too_large()), "the cluster is not full");
    hub().towline(&["remove", "padded", "--force", "--yes"]).await.ok();
    until_locked_out(&agent, "padded").await;
}

#[tokio::test]
async fn a_cluster_with_no_room_for_an_annotation_is_retired() {
    let agent = join_by_hand("annotated").await;
    let annotate = async || {
        let mut cluster = agent.get(CLUSTER, "annotated").await;
        cluster["metadata"]["annotations"] = full_annotations();
        agent.objects(CLUSTER).replace(&cluster).await.map(drop)
    };
    until("the annotation", annotate, Result::is_ok).await.unwrap();
    hub().towline(&["deny", "annotated", "--retire"]).await.ok();
    let is_marked = |cluster: &Value| cluster["metadata"]["annotations"]["towline.dev/agent"] == "";
    hub().api().until(CLUSTER, "annotated", is_marked).await;
    until_locked_out(&agent, "annotated").await;
}

#[tokio::test]
async fn what_a_token_makes_can_be_seen_denied_and_removed() {
    let token = with_token(&hub().token);
    let spec = json!({"leaseDurationSeconds": 1.0000000001});
    let cluster = json!({"metadata": {"annotations": full_annotations()}, "spec": spec});
    token.create(CLUSTER, "misshapen", cluster).await;
    let subject = agent_subject("misshapen", "a");
    let labels = json!({CLUSTER_LABEL: "misshapen"});
    let mut fields = request(&PrivateKey::generate().unwrap(), &subject, CLIENT_SIGNER, labels);
    fields["metadata"]["finalizers"] = json!(["example.com/hold"]);
    assert!(!is_allowed(token.try_create(CSR, "misshapen-a", fields.clone()).await));
    fields["metadata"]["finalizers"] = Value::Null;
    fields["metadata"]["managedFields"] = json!([{
        "manager": "odd", "operation": "Apply", "apiVersion": CSR.0, "time": "9999-12-31T23:59:59Z",
        "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:annotations": {"f:a": {}}}},
    }]);
    token.create(CSR, "misshapen-a", fields).await;

    assert_says(hub().towline(&["accept", "misshapen", "--dry-run"]).await.ok(), "misshapen-a");
    hub().towline(&["deny", "misshapen"]).await.ok();
    hub().towline(&["remove", "misshapen", "--yes"]).await.ok();
    assert!(hub().api().get(CLUSTER, "misshapen").await.is_null());
}
