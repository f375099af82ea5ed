//! Content that is missing or damaged, and programs that are killed.

use towline_application::{bundle, hub_objects, object::ObjectId};
use towline_control::Key;

use super::shops::*;
use crate::support::*;

#[tokio::test]
async fn missing_or_damaged_content_changes_nothing_and_is_named() {
    let mut shops = Shops::new("damaged", 1).await;
    let api = shops.team.api.clone();
    let objects = [config_map("a", &noise(1, 50_000)), config_map("b", &noise(2, 50_000))];
    shops.apply("web", &objects, EVERYWHERE).await.ok();
    let before =
        shops.local(0).list(CONFIG_MAP, towline_control::Scope::namespace("damaged")).await;
    let mut chunks = shops.on_hub(BUNDLE).await;
    chunks.retain(|bundle| text(&bundle["spec"]["data"]).len() > 40_000);
    let chunk = shops.path(text(&chunks[0]["metadata"]["name"]));

    for problem in ["does not match the digest in its name", "does not exist on the hub"] {
        if problem.contains("digest") {
            api.patch(BUNDLE, &chunk, json!({"spec": chunks[1]["spec"]})).await;
        } else {
            api.delete(BUNDLE, &chunk).await;
        }
        let named = format!("Bundle {chunk} {problem}");
        shops.until_status_says("web", &named).await;
        shops.clusters[0].start(&[]);
        until(
            "the agent's report",
            async || shops.works(0).await[0]["status"].to_string(),
            |status| status.contains(&named),
        )
        .await;
        shops.apply("web", &objects, &[]).await.exits(0, "unchanged");
        shops
            .team
            .until_reason(REPLICA_SET, "web", "towline.dev/RolloutComplete", "Complete")
            .await;
    }

    // The hub would refuse this content, so it goes to the agent in a work that is written by hand.
    let tiny = towline_api::work::Manifest::new(&config_map("damaged/a", "")).unwrap();
    let bomb =
        bundle::pack("bomb", &vec![(ObjectId::default(), tiny); 20_000], Vec::new()).unwrap();
    for part in &bomb {
        api.objects(BUNDLE)
            .create(&hub_objects::bundle(&Key::new("damaged", "unrelated"), part))
            .await
            .unwrap();
    }
    let agents = json!({"kind": "Group", "name": "system:open-cluster-management:damaged-0"});
    api.grant("damaged-reader", agents, json!([rule(&["towline.dev"], &["bundles"], &["get"])]))
        .await;
    let application = json!({"apiVersion": "towline.dev/v1", "kind": "Application", "namespace": "damaged", "bundle": bomb.last().unwrap().name});
    shops.clusters[0].send("bomb", &[application], json!({})).await;
    assert_says(
        text(&shops.clusters[0].until_work("bomb", "Applied", "False").await["message"]),
        "over the limit of 10000 objects",
    );
    assert_eq!(
        shops.local(0).list(CONFIG_MAP, towline_control::Scope::namespace("damaged")).await,
        before
    );
}

#[tokio::test]
async fn the_hub_the_agent_and_apply_can_be_killed_at_any_moment() {
    let hub = Hub::start("hub-for-kills", YEAR).await;
    let mut shops = Shops::on(&hub, "killed", 1).await;
    let mut random = fastrand::Rng::with_seed(setting("TOWLINE_CHAOS_SEED", 1));
    let revision = |number: u64| {
        let mark = number.to_string();
        let secret = SECRET.object("secret", json!({"stringData": {"key": mark}}));
        [
            in_wave(-1, config_map("stays", &mark)),
            config_map(&format!("only-{mark}"), &noise(number, 60_000)),
            in_wave(1, secret),
        ]
    };
    shops.apply("web", &revision(0), EVERYWHERE).await.ok();
    let first = shops.get(0, CONFIG_MAP, "stays").await;

    for number in 1..=setting("TOWLINE_KILL_STEPS", 15) {
        let mut command = shops.command(&[
            "apply",
            "web",
            "-f",
            &shops.file(&revision(number)),
            &format!("--clusters=!round{number}"),
        ]);
        let mut apply = command
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        tokio::time::sleep(Duration::from_millis(random.u64(..700))).await;
        match number % 3 {
            0 => hub.run_controller(&[]),
            1 => shops.clusters[0].start(&[]),
            _ => drop(apply.start_kill()),
        }
        apply.wait().await.unwrap();
    }
    // This is all that an `apply` leaves if it is killed before its last write.
    let printed =
        shops.apply("lost", &revision(98), &["--all-clusters", "--dry-run", "-o=json"]).await.ok();
    let list: Value = serde_json::from_str(&printed).unwrap();
    for kind in [BUNDLE, ROLE_BINDING, SECRET] {
        for object in items(&list["items"]).iter().filter(|object| object["kind"] == kind.1) {
            shops.team.api.objects(kind).create(object).await.unwrap();
        }
    }

    shops.apply("web", &revision(99), &["--wait"]).await.ok();
    let names = async |kind| -> Vec<String> {
        let all = shops
            .local(0)
            .list(
                kind,
                towline_control::Scope {
                    labels: "towline.dev/managed".into(),
                    ..towline_control::Scope::namespace("killed")
                },
            )
            .await;
        all.iter().map(|object| text(&object["metadata"]["name"]).to_owned()).collect()
    };
    until("the pruning", async || names(CONFIG_MAP).await, |names| *names == ["only-99", "stays"])
        .await;
    assert_eq!(uid(&shops.get(0, CONFIG_MAP, "stays").await), uid(&first));
    assert_eq!(shops.local(0).secret("killed/secret").await.text("key"), "99");

    // What is left after the cleanup is all that each revision needs.
    let revisions = shops.on_hub(REVISION).await;
    until(
        "the cleanup",
        async || shops.on_hub(SECRET).await,
        |secrets| secrets.len() == revisions.len(),
    )
    .await;
    let oldest = revisions
        .iter()
        .map(|it| {
            text(&it["metadata"]["annotations"]["towline.dev/revision"]).parse::<u64>().unwrap()
        })
        .min()
        .unwrap();
    shops.towline(&["rollout", "undo", "web", &format!("--to-revision={oldest}")]).await.ok();
    shops.towline(&["rollout", "status", "web"]).await.ok();

    shops.towline(&["delete", "web"]).await.ok();
    shops.clusters[0].start(&[]);
    shops.until_hub_is_clean().await;
    assert_eq!(shops.works(0).await, [Value::Null; 0]);
    assert!(shops.get(0, CONFIG_MAP, "stays").await.is_null());
}
