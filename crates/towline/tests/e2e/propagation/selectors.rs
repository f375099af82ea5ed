//! What a selector by kind leaves on the hub.

use super::*;

const RELEASE: &str = "sh.helm.release.v1.web.v1";

#[tokio::test]
async fn helms_release_and_the_default_account_go_only_when_they_are_named() {
    let team = Team::new(paper_hub(), "charted").await;
    team.add_plain(&["a"]).await;
    let sent = async || {
        let works = team.propagated().await;
        let name =
            |work: &Value| work["spec"]["workload"]["manifests"][0]["metadata"]["name"].clone();
        works.iter().map(name).collect::<Value>()
    };
    let by_kind = team.within(json!({"resourceSelectors": selecting(&[SECRET, ACCOUNT])}));
    team.api.until_present(ACCOUNT, "charted/default").await;
    let release = json!({"metadata": {"labels": {"owner": "helm"}}, "type": "helm.sh/release.v1"});
    team.api.create(SECRET, &team.path(RELEASE), release).await;
    team.apply(POLICY, "p", by_kind.clone()).await;
    team.api.create(SECRET, "charted/password", json!({})).await;
    team.api.create(ACCOUNT, "charted/web", json!({})).await;
    team.until_told("password-secret", "It has its clusters").await;
    team.until_told("web-serviceaccount", "It has its clusters").await;
    assert_eq!(sent().await, json!(["password", "web"]));
    let told = paper_hub().towline(&["explain", "serviceaccount/default", "-n=charted"]).await.ok();
    assert_says(told, "so a selector by kind skips it");

    let mut by_name = by_kind.clone();
    for (kind, name) in [(SECRET, RELEASE), (ACCOUNT, "default")] {
        let selector = json!({"apiVersion": kind.0, "kind": kind.1, "name": name});
        by_name["resourceSelectors"].as_array_mut().unwrap().push(selector);
    }
    team.apply(POLICY, "p", by_name).await;
    let all = json!(["default", "password", RELEASE, "web"]);
    until("all four", sent, |names| *names == all).await;

    // This is also what a hub finds whose earlier version had selected them by kind.
    team.apply(POLICY, "p", by_kind).await;
    team.until_told("default-serviceaccount", "No policy selects the template").await;
    team.until_told(&format!("{RELEASE}-secret"), "No policy selects the template").await;
    assert_eq!(sent().await, all);
}
