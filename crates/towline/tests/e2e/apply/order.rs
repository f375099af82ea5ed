//! Waves, replacements and dependencies.

use super::shops::*;
use crate::support::*;

#[tokio::test]
async fn a_wave_waits_for_the_lower_ones_only_until_it_is_reached_and_goes_first() {
    let mut shops = Shops::new("waves", 1).await;
    let local = shops.local(0).clone();
    let objects = |image: &str, value: &str| {
        let mut last = in_wave(2, config_map("last", value));
        last["metadata"]["finalizers"] = json!(["example.com/held"]);
        [
            in_wave(-1, config_map("first", value)),
            deployment("db", image),
            in_wave(1, config_map("second", value)),
            last,
        ]
    };
    let value = async |name: &str| {
        local.get(CONFIG_MAP, &format!("waves/{name}")).await["data"]["key"].take()
    };
    shops
        .apply(
            "app",
            &[&objects("db:1", "1")[..], &[config_map("dropped", "1")]].concat(),
            EVERYWHERE,
        )
        .await
        .ok();

    shops.apply("app", &objects("db:simulate-hang", "2"), &[]).await.ok();
    shops.until_status_says("app", "Later waves wait for Deployment waves/db in wave 0.").await;
    assert_eq!(
        [value("first").await, value("second").await, value("dropped").await],
        ["2", "1", "1"]
    );
    shops.apply("app", &objects("db:2", "2"), &["--wait"]).await.ok();
    assert_eq!([value("last").await, value("dropped").await], [json!("2"), Value::Null]);

    // A wave that has been reached is repaired while a lower one fails, also after a restart.
    let pods = local.list(POD, towline_control::Scope::namespace("waves")).await;
    for pod in pods.iter().filter(|pod| pod["spec"]["containers"][0]["image"] == "db:2") {
        local
            .patch(
                POD,
                &shops.path(text(&pod["metadata"]["name"])),
                json!({"metadata": {"annotations": {"towline.dev/simulate": "crash"}}}),
            )
            .await;
    }
    shops.until_status_says("app", "waves-0 failed").await;
    shops.clusters[0].agent = None;
    local.delete(CONFIG_MAP, "waves/second").await;
    shops.clusters[0].start(&[]);
    local.until_present(CONFIG_MAP, "waves/second").await;

    shops.towline(&["delete", "app", "--wait", "--timeout=1s"]).await.exits(3, "timed out");
    shops.until_status_says("app", "waves/last waits for example.com/held").await;
    assert_eq!(value("second").await, "2");
    assert!(!shops.get(0, DEPLOYMENT, "db").await.is_null());
    local.patch(CONFIG_MAP, "waves/last", json!({"metadata": {"finalizers": null}})).await;
    local.until_gone(CONFIG_MAP, "waves/first").await;
}

#[tokio::test]
async fn an_immutable_change_replaces_only_an_object_that_asks_for_it() {
    let shops = Shops::new("immutable-app", 1).await;
    let binding = |role: &str| {
        ROLE_BINDING.object(
            "bound",
            json!({"roleRef": {"apiGroup": ROLE.group(), "kind": "ClusterRole", "name": role}}),
        )
    };
    let replacing = |object| annotated(object, "towline.dev/replace", "true");
    shops
        .apply("app", &[binding("view"), job("slow", "job:simulate-hang")], &["--all-clusters"])
        .await
        .ok();
    shops.local(0).until(JOB, "immutable-app/slow", |job| job["status"]["ready"] == 1).await;
    shops
        .apply("app", &[binding("edit"), job("slow", "job:2")], &["--wait"])
        .await
        .exits(1, "roleRef");
    shops.apply("app", &[replacing(binding("edit")), job("slow", "job:2")], &["--wait"]).await.ok();
    let replaced = shops.get(0, ROLE_BINDING, "bound").await;
    assert_eq!(replaced["roleRef"]["name"], "edit");
    assert_eq!(image_of(&shops.get(0, JOB, "slow").await), "job:2");
    shops.apply("app", &[replacing(binding("not/valid"))], &["--wait"]).await.exits(1, "roleRef");
    assert_eq!(uid(&shops.get(0, ROLE_BINDING, "bound").await), uid(&replaced));
}

#[tokio::test]
async fn an_application_starts_on_each_cluster_where_its_dependency_is_healthy() {
    let shops = Shops::new("needy", 2).await;
    let web = [config_map("web", "1")];
    shops
        .apply("web", &web, &["--all-clusters", "--depends-on=db", "--max-concurrency=1"])
        .await
        .exits(0, "does not exist yet");
    shops.until_status_says("web", "needy-0 waits for rollout db, which does not exist").await;
    let db = [deployment("db", "db:${cluster.labels.tag:-simulate-hang}")];
    shops
        .apply("db", &db, &["--all-clusters", "--depends-on=web"])
        .await
        .exits(2, "db -> web -> db");
    shops.team.change("1", json!({"metadata": {"labels": {"tag": "1"}}})).await;
    shops.apply("db", &db, &["--all-clusters", "--max-concurrency=100%"]).await.ok();
    shops.local(1).until_present(CONFIG_MAP, "needy/web").await;
    shops.until_status_says("web", "needy-0 waits for rollout db, which is not healthy").await;
    assert!(shops.get(0, CONFIG_MAP, "web").await.is_null());
    shops.team.change("0", json!({"metadata": {"labels": {"tag": "1"}}})).await;
    shops.towline(&["rollout", "status", "web"]).await.ok();

    let cycle = json!({"metadata": {"annotations": {"towline.dev/depends-on": "web"}}});
    shops.team.api.patch(REPLICA_SET, "needy/db", cycle).await;
    shops.towline(&["rollout", "status", "db"]).await.exits(1, "It depends on itself");
}

#[tokio::test]
async fn a_migration_finds_the_old_objects_and_an_unfinished_installation_is_no_upgrade() {
    let shops = Shops::new("copied", 1).await;
    let hook = |name, hook, image| annotated(job(name, image), "helm.sh/hook", hook);
    let revision = |prepare, copy| {
        vec![
            hook("prepare", "pre-install", prepare),
            hook("copy", "pre-upgrade", copy),
            config_map("stays", "1"),
        ]
    };
    let with_old = |objects: Vec<Value>| [objects, vec![config_map("old", "1")]].concat();
    let failing = "job:simulate-crash";
    shops.apply("db", &with_old(revision(failing, failing)), EVERYWHERE).await.exits(1, "/prepare");
    let first_run = shops.get(0, JOB, "prepare").await;
    let again = with_old(revision(failing, failing));
    shops.apply("db", &again, &["--rerun-hooks", "--wait"]).await.exits(1, "/prepare");
    assert_ne!(uid(&shops.get(0, JOB, "prepare").await), uid(&first_run));
    shops.apply("db", &again, &[]).await.exits(0, "db is unchanged");
    shops.apply("db", &with_old(revision("job:1", failing)), &["--wait"]).await.ok();
    assert!(shops.get(0, JOB, "copy").await.is_null());

    shops.apply("db", &revision("job:1", failing), &["--wait"]).await.exits(1, "/copy");
    assert!(!shops.get(0, CONFIG_MAP, "old").await.is_null());
    shops.apply("db", &revision("job:1", "job:2"), &["--wait"]).await.ok();
    assert!(shops.get(0, CONFIG_MAP, "old").await.is_null());
}
