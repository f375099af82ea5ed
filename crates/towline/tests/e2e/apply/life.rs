//! An application from its first `apply` to `delete`.

use towline_control::Scope;

use super::shops::*;
use crate::support::*;

#[tokio::test]
async fn an_application_that_fits_into_no_work_ships_upgrades_is_undone_and_is_deleted() {
    let kind = Kind("life.example.com/v1", "Till", "tills");
    let shops = Shops::new("life", 1).await;
    let cluster = &shops.clusters[0];
    let [first, second] = ["web:1", "web:2"].map(|image| large_application(kind, image));
    shops.apply("web", &first, &["--wait"]).await.exits(2, "say where web goes");
    shops.apply("web", &first, EVERYWHERE).await.exits(0, "web is rolled out.");
    assert_eq!(shops.get(0, CONFIG_MAP, "large-4").await["data"], first[8]["data"]);
    assert!(!shops.get(0, kind, "one").await.is_null());
    let work = cluster
        .hub
        .get(WORK, &cluster.there(text(&shops.works(0).await[0]["metadata"]["name"])))
        .await;
    assert!(work.to_string().len() < 4096, "{work}");

    let stored = async || {
        (
            shops.on_hub(BUNDLE).await,
            shops.on_hub(REPLICA_SET).await[0]["metadata"]["generation"].clone(),
        )
    };
    let before = stored().await;
    let again = async {
        shops.apply("web", &first, &["--wait"]).await.exits(0, "web is unchanged");
        pause(2).await;
    };
    assert_eq!(cluster.calls_during(again).await, [""; 0]);
    assert_eq!(stored().await, before);

    let diff = shops
        .apply("web", &second, &["--diff"])
        .await
        .exits(1, "0 to add, 1 to change and 0 to remove");
    assert_says(diff, "+      - image: web:2");
    let bytes = cluster.way.proxy.bytes();
    let result: Value =
        serde_json::from_str(&shops.apply("web", &second, &["--wait", "-o=json"]).await.ok())
            .unwrap();
    assert_eq!(
        json!([result["change"], result["rollout"]["result"], result["rollout"]["revision"]]),
        json!(["updated", "RolledOut", 2])
    );
    assert_eq!(image_of(&shops.get(0, DEPLOYMENT, "web").await), "web:2");
    assert!(cluster.way.proxy.bytes() - bytes < 100_000, "only the changed chunk is sent");

    shops.towline(&["rollout", "undo", "web"]).await.ok();
    shops.towline(&["rollout", "status", "web"]).await.ok();
    assert_eq!(image_of(&shops.get(0, DEPLOYMENT, "web").await), "web:1");
    assert_says(shops.towline(&["rollout", "history", "web"]).await.ok(), "3 (present)");
    let listed = shops.towline(&["get", "apps"]).await.ok();
    assert_eq!(
        listed.lines().nth(1).unwrap().split_whitespace().take(7).collect::<Vec<_>>(),
        ["web", "3", "Healthy", "1", "1", "0", "0"]
    );

    shops.towline(&["delete", "web", "--wait"]).await.exits(0, "web is deleted.");
    assert!(
        shops.get(0, DEPLOYMENT, "web").await.is_null()
            && shops.get(0, kind, "one").await.is_null()
    );
    for (kind, path) in
        [(CRD, "tills.life.example.com"), (VOLUME_CLAIM, "life/data"), (NAMESPACE, "life")]
    {
        let kept = cluster.local.get(kind, path).await;
        assert!(!kept.is_null() && kept["metadata"]["ownerReferences"][0].is_null(), "{path}");
    }
    shops.until_hub_is_clean().await;
    assert_eq!(cluster.way.direct_connections(), 0);
}

#[tokio::test]
async fn what_holds_data_goes_only_when_someone_says_so() {
    let kind = Kind("purge.example.com/v1", "Till", "tills");
    let shops = Shops::new("purge", 1).await;
    let local = shops.local(0);
    let kept = annotated(config_map("kept", "1"), "helm.sh/resource-policy", "keep");
    let small = [config_map("plain", "1"), kept, NAMESPACE.object("purge-own", json!({}))];
    let whole = [&small[..], &[crd(kind, "Cluster"), volume_claim("data")]].concat();
    shops.apply("db", &whole, EVERYWHERE).await.ok();

    let refusal = shops.apply("db", &small[..2], &[]).await.exits(2, "pass --yes");
    for loss in [
        "Namespace purge-own",
        "CustomResourceDefinition tills.purge",
        "PersistentVolumeClaim purge/data",
    ] {
        assert_says(&refusal, &format!("It deletes {loss}"));
    }
    shops
        .apply("db", &whole, &["--clusters=ring=typo"])
        .await
        .exits(2, "off 1 cluster(s): purge-0");
    assert_eq!(shops.on_hub(REPLICA_SET).await[0]["metadata"]["generation"], 1);
    shops.apply("db", &small, &["--yes", "--wait"]).await.ok();
    local.until_gone(CRD, "tills.purge.example.com").await;
    shops.apply("db", &whole, &["--wait"]).await.ok();
    shops.towline(&["rollout", "undo", "db"]).await.fails_with("It deletes PersistentVolumeClaim");

    // A claim that something else has made keeps the application's Namespace.
    local.create(VOLUME_CLAIM, "purge-own/other", volume_claim("other")).await;
    shops
        .apply("db", &whole, &["--clusters=ring=typo", "--yes", "--wait"])
        .await
        .exits(1, "is on no cluster");
    local.until_gone(CONFIG_MAP, "purge/plain").await;
    until("the work to go", async || shops.works(0).await, Vec::is_empty).await;
    assert_eq!(local.get(NAMESPACE, "purge-own").await["status"]["phase"], "Active");
    assert!(!shops.get(0, VOLUME_CLAIM, "data").await.is_null());

    shops.apply("db", &whole, EVERYWHERE).await.ok();
    shops.towline(&["delete", "db", "--keep-workloads", "--wait"]).await.ok();
    assert!(!shops.get(0, CONFIG_MAP, "plain").await.is_null());
    shops.apply("db", &whole, EVERYWHERE).await.ok();
    shops.towline(&["delete", "db", "--purge", "--wait"]).await.ok();
    for (kind, path, stays) in [
        (CRD, "tills.purge.example.com", false),
        (VOLUME_CLAIM, "purge/data", false),
        (NAMESPACE, "purge-own", false),
        (CONFIG_MAP, "purge/kept", true),
    ] {
        assert_eq!(!local.get(kind, path).await.is_null(), stays, "{path}");
    }
}

#[tokio::test]
async fn what_dry_run_prints_does_with_kubectl_what_apply_does() {
    let shops = Shops::new("printed", 1).await;
    let secret = SECRET.object("login", json!({"stringData": {"password": "a"}}));
    let file =
        shops.file(&[config_map("large", &noise(1, 900_000)), deployment("web", "web:1"), secret]);
    let flags = [
        "apply",
        "web",
        "-f",
        &file,
        "-n=printed-git",
        "--target-namespace=printed",
        "--clusterset=printed",
        "-l=ring",
        "--canary=ring=canary",
    ];
    let print = async || {
        run(command(TOWLINE).args(flags).arg("--dry-run").env("KUBECONFIG", "/nowhere")).await.ok()
    };
    let printed = print().await;
    assert_eq!(print().await, printed);

    let output = write(shops.folder.join("git.yaml"), &printed);
    let output = output.to_str().unwrap();
    kubectl(&hub().plane.kubeconfig, &["apply", "-f", output]).await.ok();
    hub().towline(&["rollout", "status", "web", "-n=printed-git"]).await.ok();
    assert_eq!(shops.local(0).secret("printed/login").await.text("password"), "a");
    hub().towline(&flags).await.exits(0, "web is unchanged");
    assert_eq!(hub().towline(&["diff", "-f", output]).await.ok(), "");
    let alone =
        hub().towline(&[&flags[..], &["--dry-run", "--skip-namespace"]].concat()).await.ok();
    for kind in ["\nkind: Namespace", "\nkind: ManagedClusterSetBinding"] {
        assert!(printed.contains(kind) && !alone.contains(kind), "{kind}");
    }
}

#[tokio::test]
async fn it_goes_to_clusters_by_name_and_is_undone_with_a_preview_and_a_wait() {
    let shops = Shops::new("named", 2).await;
    let version = |value| [config_map("a", value)];
    let mistyped = ["--clusters=named-1,named-9"];
    shops.apply("web", &version("1"), &mistyped).await.exits(2, "named-9: the hub has no cluster");
    shops.apply("web", &version("1"), &["--clusters=named-1", "--wait"]).await.ok();
    shops.apply("web", &version("2"), &["--wait"]).await.ok();
    assert_eq!([shops.works(0).await.len(), shops.works(1).await.len()], [0, 1]);

    let value = async || shops.get(1, CONFIG_MAP, "a").await["data"]["key"].take();
    let rollout = async |args: &[&str]| shops.towline(&[&["rollout"], args].concat()).await;
    rollout(&["undo", "web", "--dry-run", "--wait"]).await.exits(0, "would go back to revision 1");
    rollout(&["undo", "web", "--to-revision=2"]).await.exits(0, "has revision 2 already");
    assert_eq!(value().await, "2");
    rollout(&["undo", "web", "--wait"]).await.exits(0, "web is rolled out");
    assert_eq!(value().await, "1");

    let json = async |verb| {
        serde_json::from_str::<Value>(&rollout(&[verb, "web", "-o=json"]).await.ok()).unwrap()
    };
    let status = json("status").await;
    assert_eq!(json!([status["result"], status["revision"]]), json!(["RolledOut", 3]));
    let history = json("history").await;
    assert_eq!(json!([history[1]["revision"], history[1]["present"]]), json!([3, true]));
    shops.towline(&["delete", "app/web", "--wait"]).await.ok();
}

#[tokio::test]
async fn an_offline_cluster_keeps_its_application_and_holds_up_no_other() {
    let team = Team::new(paper_hub(), "away").await;
    let claims = json!({"clusterClaims": [{"name": "towline.dev/applications", "value": "1"}]});
    for name in ["a", "b"] {
        team.add(name, json!({}), claims.clone()).await;
    }
    team.set_available("a", "Unknown").await;
    // A condition's time has no fraction, and it must lie before the rollout's start.
    pause(1).await;
    let file = write(scratch("away").join("app.json"), config_map("a", "1").to_string());
    let apply = [
        "apply",
        "web",
        "-n=away",
        "-f",
        file.to_str().unwrap(),
        "--all-clusters",
        "--max-concurrency=1",
        "--wait",
        "--timeout=1s",
    ];
    paper_hub().towline(&apply).await.exits(3, "timed out");
    team.api
        .until(REPLICA_SET, "away/web", |web| {
            web["status"].to_string().contains("1 progressing, 1 offline")
        })
        .await;
    assert_eq!(team.api.get(REPLICA_SET, "away/web").await["status"]["summary"]["total"], 2);

    // The cluster has yet to remove the first application when the name is used again.
    let work = team.api.list(WORK, Scope::namespace(&team.cluster("a"))).await.remove(0);
    let path = format!("{}/{}", team.cluster("a"), text(&work["metadata"]["name"]));
    team.api.patch(WORK, &path, json!({"metadata": {"finalizers": ["example.com/agent"]}})).await;
    paper_hub().towline(&["delete", "web", "-n=away", "--wait"]).await.ok();
    paper_hub().towline(&apply[..7]).await.ok();
    let has_gone_on = |web: &Value| {
        let status = web["status"].to_string();
        status.contains("1 progressing, 1 offline") && status.contains("its earlier work")
    };
    team.api.until(REPLICA_SET, "away/web", has_gone_on).await;
}

#[tokio::test]
#[ignore = "needs the package bsdutils, for a terminal"]
async fn a_terminal_shows_each_group_in_place_and_is_asked_before_a_loss() {
    let shops = Shops::new("drawn", 2).await;
    let on_a_terminal = async |objects: &[Value], answer: &str| {
        let line = "\"$PROGRAM\" apply web -n drawn -f \"$FILE\" --all-clusters --canary ring=canary --wait";
        let mut script = command("script");
        script.args(["--quiet", "--return", "--command", line, "/dev/null"]);
        script
            .env("PROGRAM", TOWLINE)
            .env("FILE", shops.file(objects))
            .env("TERM", "xterm")
            .env("NO_COLOR", "1");
        script.stdin(std::fs::File::open(write(shops.folder.join("answer"), answer)).unwrap());
        run(script.env("KUBECONFIG", &hub().plane.kubeconfig)).await
    };
    let drawn = on_a_terminal(&[deployment("web", "web:1"), volume_claim("data")], "").await.ok();
    let last = drawn.rsplit("\x1b[J").next().unwrap();
    assert_says(last, "  canary  ████████████████████████  1 succeeded\r\n  others  █");
    on_a_terminal(&[deployment("web", "web:1")], "n\n").await.exits(2, "Go on?");
    on_a_terminal(&[deployment("web", "web:1")], "y\n").await.exits(0, "web is rolled out.");
}
