//! What an application does to other applications, and to what a cluster had before it.

use super::shops::*;
use crate::support::*;

#[tokio::test]
async fn two_applications_share_an_object_only_while_they_agree_on_it() {
    let shops = Shops::new("shared", 1).await;
    let value = async || shops.get(0, CONFIG_MAP, "both").await["data"]["key"].take();
    let apply =
        async |name, value| shops.apply(name, &[config_map("both", value)], EVERYWHERE).await;
    apply("first", "1").await.ok();
    let refusal = apply("second", "2").await.exits(1, "also belongs to application shared/first");
    assert_says(refusal, "at data.key");
    assert_eq!(value().await, "1");
    apply("first", "3").await.ok();

    apply("second", "3").await.ok();
    apply("first", "4").await.exits(1, "also belongs to application shared/second");
    apply("second", "4").await.ok();
    shops.until_status_says("first", "1 succeeded").await;
    apply("second", "5").await.exits(1, "shared/first");
    shops.towline(&["delete", "first", "--wait"]).await.ok();
    until("the second's value", value, |value| value == "5").await;
}

#[tokio::test]
async fn delete_leaves_a_namespace_that_was_there_before_or_that_others_use() {
    let shops = Shops::new("tenants", 1).await;
    let local = shops.local(0);
    local.create(NAMESPACE, "tenants-old", json!({})).await;
    // A time of creation has no fraction.
    pause(1).await;
    let names = ["tenants-old", "tenants-used", "tenants-own"];
    let mut objects = names.map(|name| NAMESPACE.object(name, json!({}))).to_vec();
    objects.push(config_map("tenants-own/a", "1"));
    shops.apply("web", &objects, EVERYWHERE).await.ok();
    let note = shops.team.api.until_event(uid(&shops.works(0).await[0]), "TookOver").await;
    assert_says(note, "Namespace tenants-old existed already");
    let in_its_namespace =
        ["apply", "web", "-n=tenants-0", "--all-clusters", "-f", &shops.file(&objects)];
    hub().towline(&in_its_namespace).await.exits(2, "belongs to the cluster of that name");
    local.create(SECRET, "tenants-used/theirs", json!({})).await;
    shops.towline(&["delete", "web", "--wait"]).await.ok();
    for (name, stays) in names.into_iter().zip([true, true, false]) {
        assert_eq!(
            local.get(NAMESPACE, name).await["status"]["phase"] == "Active",
            stays,
            "{name}"
        );
    }
}

#[tokio::test]
async fn apply_asks_before_it_widens_another_application_and_names_a_namesake() {
    let shops = Shops::new("widened", 0).await;
    let objects = [config_map("a", "1")];
    shops.apply("widened-one", &objects, &["--all-clusters"]).await.ok();
    shops.team.api.until_present(PLACEMENT, "widened/widened-one").await;
    let flags = ["--all-clusters", "--clusterset=global"];
    shops.apply("two", &objects, &flags).await.exits(2, "spread to its clusters too: widened-one.");
    assert_eq!(shops.on_hub(SET_BINDING).await.len(), 1);
    let elsewhere = ["apply", "widened-one", "-n=widened-not", "-f", &shops.file(&objects)];
    hub().towline(&elsewhere).await.exits(2, "pass -n widened.");
}
