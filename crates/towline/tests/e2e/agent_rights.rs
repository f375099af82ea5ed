//! What `join` lets an agent deliver, as the API server's authorizer sees it.

use towline_control::Objects;

use crate::support::*;

const ACCOUNT_NAME: &str = "system:serviceaccount:open-cluster-management-agent:klusterlet-work-sa";
/// A built-in kind and a custom one, both outside the restricted role.
const OTHER_KINDS: [(&str, &str); 2] =
    [("storage.k8s.io", "storageclasses"), ("example.com", "widgets")];

async fn may_create(api: &Api, user: &str, (group, resource): (&str, &str)) -> bool {
    let attributes = json!({"verb": "create", "group": group, "resource": resource});
    let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
    let reviews = Objects::new(&api.0, "authorization.k8s.io", "v1", "subjectaccessreviews");
    reviews.create(&review).await.unwrap()["status"]["allowed"] == true
}

/// Waits until the user has the restricted role, with or without the right to any kind.
async fn until_rights(api: &Api, user: &str, any_kind: bool) {
    let rights = async || {
        let mut rights = vec![may_create(api, user, ("apps", "deployments")).await];
        for kind in OTHER_KINDS {
            rights.push(may_create(api, user, kind).await);
        }
        rights
    };
    until(user, rights, |rights| *rights == [true, any_kind, any_kind]).await;
}

/// No agent runs in these tests, so nothing dials this hub.
async fn join(plane: &Plane, cluster: &str, more: &[&str]) {
    let server = plane.access.route.server.to_string();
    let flags = [
        "join",
        "--cluster-name",
        cluster,
        "--hub-apiserver",
        &server,
        "--hub-token=t",
        "--skip-hub-check",
    ];
    plane.towline(&[&flags, more].concat()).await.ok();
}

#[tokio::test]
async fn join_gives_any_kind_unless_restricted_and_an_existing_agent_keeps_its_rights() {
    let plane = Plane::podless("agent-rights").await;
    let api = plane.api();
    let _operator = plane.run_operator().await;

    // A Klusterlet from an earlier release, or from OCM, has no annotation.
    api.create(KLUSTERLET, "klusterlet", json!({"spec": {"clusterName": "edge"}})).await;
    api.until_condition(KLUSTERLET, "klusterlet", "Applied", "True").await;
    until_rights(&api, ACCOUNT_NAME, false).await;
    join(&plane, "edge", &[]).await;
    assert!(api.get(KLUSTERLET, "klusterlet").await["metadata"]["annotations"].is_null());

    plane.towline(&["join", "--restricted=false"]).await.ok();
    until_rights(&api, ACCOUNT_NAME, true).await;
    assert_says(plane.towline(&["join"]).await.err, "Klusterlet klusterlet is unchanged");
    plane.towline(&["join", "--restricted"]).await.ok();
    until_rights(&api, ACCOUNT_NAME, false).await;
    assert_says(plane.towline(&["join"]).await.err, "Klusterlet klusterlet is unchanged");

    // A new hosted agent gets any kind on the cluster that it manages, and nothing of it on its host.
    let managed = Plane::podless("agent-rights-managed").await;
    let kubeconfig = format!("--managed-cluster-kubeconfig={}", managed.kubeconfig.display());
    join(&plane, "kiosk", &["--mode=hosted", &kubeconfig]).await;
    let hosted =
        "system:serviceaccount:open-cluster-management-klusterlet-kiosk:klusterlet-kiosk-work-sa";
    until_rights(&managed.api(), hosted, true).await;
    api.until_condition(KLUSTERLET, "klusterlet-kiosk", "Applied", "True").await;
    let pod = "system:serviceaccount:klusterlet-kiosk:klusterlet-kiosk-work-sa";
    for user in [hosted, pod, ACCOUNT_NAME] {
        assert!(!may_create(&api, user, OTHER_KINDS[0]).await, "{user}");
    }
    plane.towline(&["join", "--cluster-name=kiosk", "--restricted"]).await.ok();
    until_rights(&managed.api(), hosted, false).await;
}

#[tokio::test]
async fn a_first_join_records_its_choice_on_the_klusterlet() {
    let flags = [
        "join",
        IMAGE,
        "--cluster-name=edge",
        "--hub-apiserver=https://127.0.0.1",
        "--hub-token=t",
        "--dry-run",
    ];
    for (more, value) in [(&[][..], "all"), (&["--restricted"], "restricted")] {
        let printed = run(command(TOWLINE).args(flags).args(more)).await.ok();
        assert_says(printed, &format!("towline.dev/agent-rights: {value}"));
    }
}
