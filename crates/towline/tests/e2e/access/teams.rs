//! A team that `grant` has made, on two clusters of which only one is the team's.

use towline_control::Scope;
use towline_sandbox::simulate_pods;

use super::site::*;
use crate::support::*;

const TEAM: &str = "payments";
const IN_TEAM: &str = "-n=payments";

struct Trial {
    ada: User,
    own: Cluster<'static>,
    other: Cluster<'static>,
}

#[tokio::test]
async fn a_team_ships_and_reads_logs_within_its_grant_and_nowhere_else() {
    let hub = &site().hub;
    // The team's cluster also shows that access works with a token for an identity.
    let mut own = site().cluster("granted").await;
    let (_, other) =
        tokio::join!(own.join(&["--access", "--identity=token"]), site().join("not-granted"));
    hub.api().create(SET, "granted", json!({})).await;
    hub.towline(&["label", "granted", &format!("{SET_LABEL}=granted"), "--overwrite"]).await.ok();
    hub.towline(&[
        "grant",
        TEAM,
        "--group=payers",
        "--clusterset=granted",
        "--namespaces=payments,billing",
    ])
    .await
    .ok();
    hub.towline(&["rollout", "status", "team-payments", "-n=open-cluster-management-hub"])
        .await
        .ok();
    let trial = Trial { ada: site().member_of("payer", "payers"), own, other };
    trial.ada.until_reaches("granted").await;
    let _pods = simulate_pods(&trial.own.local.0, Some("billing"));

    trial.ships_and_reads_logs().await;
    trial.cannot_ship_elsewhere().await;
    trial.propagates_only_to_its_clusters().await;
    assert_eq!(hub.api().list(WORK, Scope::namespace(&trial.other.name)).await, [Value::Null; 0]);

    for (args, warning) in [
        (&[TEAM, "--group=others"][..], "Group payers loses its rights"),
        (&[TEAM, "--namespaces=payments"], "runs in billing stays"),
        (
            &["rivals", "--group=rivals", "--clusterset=granted", "--namespaces=billing"],
            "Team payments has billing too",
        ),
    ] {
        let said =
            hub.towline(&[&["grant"], args].concat()).await.fails_with("nothing has been changed");
        assert_says(said, warning);
    }
    hub.towline(&["revoke", TEAM]).await.exits(0, "keeps running");
    let reads =
        async || trial.ada.api.objects(REPLICA_SET).get(&key("payments/till")).await.is_ok();
    until("the end of its rights", reads, |may| !may).await;
    trial.own.local.until_gone(ROLE_BINDING, "billing/towline:team:payments:people").await;
    assert!(!trial.own.local.get(DEPLOYMENT, "billing/till").await.is_null());
}

impl Trial {
    async fn apply(&self, name: &str, object: Value) -> Ran {
        let file = write(self.own.folder.join("app.json"), object.to_string());
        let file = file.to_str().unwrap();
        self.ada
            .towline(&[
                "apply",
                name,
                IN_TEAM,
                "-f",
                file,
                "--all-clusters",
                "--wait",
                "--deadline=2s",
            ])
            .await
    }

    async fn ships_and_reads_logs(&self) {
        let file = write(
            self.own.folder.join("till.json"),
            deployment("billing/till", "till:1").to_string(),
        );
        self.ada
            .towline(&[
                "apply",
                "till",
                IN_TEAM,
                "-f",
                file.to_str().unwrap(),
                "--all-clusters",
                "--wait",
            ])
            .await
            .ok();
        let status = self.ada.towline(&["status", IN_TEAM]).await.exits(0, "payments/till");
        assert!(!status.contains("not-granted"), "{status}");
        self.ada.towline(&["logs", "till", IN_TEAM, "--cluster=granted"]).await.exits(0, "till");
        let secrets = format!(
            "{}/api/v1/namespaces/granted/secrets",
            towline_api::access::proxy_path("granted")
        );
        assert_eq!(self.ada.get(&secrets).await.code, 403);
    }

    async fn cannot_ship_elsewhere(&self) {
        let local = &self.own.local;
        let subjects = json!([{"kind": "Group", "name": "towline:hub:payers"}]);
        let binding = json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": subjects});
        for (kind, path, rest) in [
            (CONFIG_MAP, "granted/escape", json!({})),
            (CLUSTER_BINDING, "escape", binding.clone()),
            (ROLE_BINDING, "billing/escape", binding),
        ] {
            let name = kind.2;
            self.apply(name, kind.object(path, rest)).await.exits(1, "towline-team-payments");
            assert_eq!(local.get(kind, path).await, Value::Null);
        }

        // The first of those applications lists an object that someone else delivers and then withdraws.
        self.own.deliver("owner", &[config_map("granted/escape", "1")], json!({})).await;
        self.own.withdraw("owner").await;
        assert_eq!(local.get(CONFIG_MAP, "granted/escape").await, Value::Null);

        let template = json!({"workload": {"manifests": [config_map("granted/escape", "1")]}});
        let rollout = json!({"spec": {"placementRefs": [{"name": "till"}], "manifestWorkTemplate": template}});
        for (kind, path, rest) in [
            (REPLICA_SET, "payments/unconfined", rollout),
            (WORK, "granted/direct", json!({"spec": template})),
            (SET_BINDING, "payments/global", json!({"spec": {"clusterSet": "global"}})),
        ] {
            let refusal = self.ada.api.try_create(kind, path, rest).await.unwrap_err();
            assert_eq!(refusal.code(), Some(403), "{refusal}");
        }
    }

    async fn propagates_only_to_its_clusters(&self) {
        let api = &self.ada.api;
        let selectors = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "rates"}]);
        let placement = json!({"clusterAffinity": {"clusterNames": ["granted", "not-granted"]}});
        api.create(CONFIG_MAP, "payments/rates", json!({"data": {"key": "1"}})).await;
        api.create(
            POLICY,
            "payments/all",
            json!({"spec": {"resourceSelectors": selectors, "placement": placement}}),
        )
        .await;
        self.own.local.until_present(CONFIG_MAP, "payments/rates").await;

        let moved =
            json!([{"path": "/metadata/namespace", "operator": "replace", "value": "granted"}]);
        let rules = json!([{"overriders": {"plaintext": moved}}]);
        api.create(
            OVERRIDE,
            "payments/move",
            json!({"spec": {"resourceSelectors": selectors, "overrideRules": rules}}),
        )
        .await;
        pause(2).await;
        assert_eq!(self.own.local.get(CONFIG_MAP, "granted/rates").await, Value::Null);
    }
}
