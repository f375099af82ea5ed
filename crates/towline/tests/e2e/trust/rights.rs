//! Tries each cell of the table of rights in docs/security.md.

use towline_control::{Scope, json::map_at};

use super::*;

const PAGE: &str = include_str!("../../../../../docs/security.md");
const EVENT: Kind = Kind("v1", "Event", "events");

const TENANT: &str = "rights-tenant";
const TEAM: &str = "rights-team";
const NEIGHBOUR: &str = "rights-own-2";

/// The cells of each line, with the heading first.
fn table() -> Vec<Vec<&'static str>> {
    let lines = PAGE.lines().skip_while(|line| !line.starts_with("| May it |"));
    let rows = lines.take_while(|line| line.starts_with('|')).filter(|l| !l.starts_with("|--"));
    rows.map(|row| row.trim_matches('|').split('|').map(str::trim).collect()).collect()
}

/// One column of the table.
struct Identity {
    api: Api,
    cluster: &'static str,
    /// Where it tries to make Placements.
    namespace: &'static str,
}

impl Identity {
    fn new(api: Api, cluster: &'static str) -> Self {
        Self { api, cluster, namespace: TENANT }
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.cluster)
    }

    async fn reads(&self, kind: Kind, path: &str) -> bool {
        is_allowed(self.api.objects(kind).get(&key(path)).await)
    }

    async fn creates(&self, kind: Kind, path: &str, rest: Value) -> bool {
        is_allowed(self.api.objects(kind).dry_run_create(&kind.object(path, rest)).await)
    }

    async fn updates(&self, kind: Kind, path: &str, field: &[&str], value: Value) -> bool {
        let (last, parents) = field.split_last().unwrap();
        loop {
            let mut object = hub().api().get(kind, path).await;
            map_at(&mut object, parents).insert((*last).into(), value.clone());
            match self.api.objects(kind).dry_run_replace(&object).await {
                Err(error) if error.is_conflict() => {}
                outcome => return is_allowed(outcome),
            }
        }
    }

    async fn writes_status(&self, kind: Kind, path: &str) -> bool {
        let patch = json!({"status": {}});
        is_allowed(self.api.objects(kind).merge_subresource(&key(path), "status", &patch).await)
    }

    async fn asks(&self, signer: &str, labels: Value) -> bool {
        let subject = agent_subject(self.cluster, "other");
        let fields = request(&PrivateKey::generate().unwrap(), &subject, signer, labels);
        self.creates(CSR, "rights-trial", fields).await
    }

    /// The outcome of each thing that the row names.
    #[expect(clippy::panic, reason = "a row that nothing tries is the test's failure")]
    async fn attempt(&self, row: &str) -> Vec<bool> {
        let cluster = self.cluster;
        let work = self.path("app");
        let lease = self.path("managed-cluster-lease");
        let held = json!(["example.com/hold"]);
        let edits_cluster =
            async |field: &[&str], value: Value| self.updates(CLUSTER, cluster, field, value).await;
        match row {
            "Read its ManagedCluster" => vec![self.reads(CLUSTER, cluster).await],
            "Read other ManagedClusters" => vec![self.reads(CLUSTER, NEIGHBOUR).await],
            "Create a ManagedCluster that is not accepted" => {
                vec![self.creates(CLUSTER, "rights-new", json!({"spec": {}})).await]
            }
            "Order an upgrade, a new route or a renewal, or pause a cluster" => {
                let spec = json!({"spec": {"type": "Renew", "groups": [{"clusters": [cluster]}]}});
                let mut outcomes = vec![self.creates(OPERATION, "rights-trial", spec).await];
                for order in
                    ["upgrade", "reroute", "renew", "pause"].map(|it| format!("towline.dev/{it}"))
                {
                    outcomes.push(
                        edits_cluster(&["metadata", "annotations", &order], json!("{}")).await,
                    );
                    let ordered = json!({"metadata": {"annotations": {order: "{}"}}, "spec": {}});
                    outcomes.push(self.creates(CLUSTER, "rights-new", ordered).await);
                }
                outcomes
            }
            "Accept a cluster, or approve a request" => {
                let accepted = json!({"spec": {"hubAcceptsClient": true}});
                let request = key("rights-own-first");
                let requests = self.api.objects(CSR);
                vec![
                    self.creates(CLUSTER, "rights-new", accepted).await,
                    is_allowed(requests.merge_subresource(&request, "approval", &json!({})).await),
                ]
            }
            "Write its cluster's status and lease, and Events in its namespace" => {
                let event = json!({"involvedObject": {"namespace": cluster}});
                vec![
                    self.writes_status(CLUSTER, cluster).await,
                    self.updates(LEASE, &lease, &["spec", "holderIdentity"], json!("a")).await,
                    self.creates(EVENT, &self.path("trial"), event).await,
                ]
            }
            "Change its cluster's agent labels, agent annotations and client configs" => {
                let own = "agent.open-cluster-management.io/a";
                let configs = json!([{"url": "https://elsewhere.example"}]);
                vec![
                    edits_cluster(&["metadata", "labels", own], json!("b")).await,
                    edits_cluster(&["metadata", "labels", "zone"], json!("b")).await,
                    edits_cluster(&["metadata", "annotations", own], json!("b")).await,
                    edits_cluster(&["spec", "managedClusterClientConfigs"], configs).await,
                ]
            }
            "Change any other label or annotation, taints, lease duration or finalizers" => {
                let taints = json!([{"key": "a", "effect": "NoSelect"}]);
                let hold = ["metadata", "finalizers"];
                let event = json!({"metadata": {"finalizers": held}, "involvedObject": {"namespace": cluster}});
                vec![
                    edits_cluster(&["metadata", "labels", "tier"], json!("b")).await,
                    edits_cluster(&["metadata", "labels", SET_LABEL], json!("b")).await,
                    edits_cluster(&["metadata", "annotations", "a"], json!("b")).await,
                    edits_cluster(&["spec", "taints"], taints).await,
                    edits_cluster(&["spec", "leaseDurationSeconds"], json!(9)).await,
                    edits_cluster(&hold, held.clone()).await,
                    self.updates(LEASE, &lease, &hold, held).await,
                    self.creates(EVENT, &self.path("trial"), event).await,
                ]
            }
            "Read its cluster's works, with any Secrets in them" => {
                vec![self.reads(WORK, &work).await]
            }
            "Write those works' status and finalizers, and its add-ons' status" => vec![
                self.writes_status(WORK, &work).await,
                self.updates(WORK, &work, &["metadata", "finalizers"], held).await,
                self.writes_status(ADDON, &self.path("probe")).await,
            ],
            "Create a work, or change one in any other way" => {
                let workload = json!({"manifests": [config_map("default/b", "2")]});
                vec![
                    self.creates(WORK, &self.path("new"), json!({"spec": {"workload": workload}}))
                        .await,
                    self.updates(WORK, &work, &["spec", "workload"], workload).await,
                    self.updates(WORK, &work, &["metadata", "labels", "a"], json!("b")).await,
                ]
            }
            "Read another cluster's works, or a Secret on the hub that is not meant for it" => {
                vec![
                    self.reads(WORK, &format!("{NEIGHBOUR}/app")).await,
                    self.reads(SECRET, &self.path("any")).await,
                    self.reads(SECRET, "kube-system/any").await,
                ]
            }
            "List certificate requests, and send one for its cluster" => vec![
                is_allowed(self.api.objects(CSR).list(&Scope::labels("none"), drop).await),
                self.asks(CLIENT_SIGNER, json!({CLUSTER_LABEL: cluster})).await,
            ],
            "Send a request for another cluster" => {
                // Its name starts this cluster's, and that is all that add-on managers compare.
                vec![self.asks(CLIENT_SIGNER, json!({CLUSTER_LABEL: "rights"})).await]
            }
            "Ask for a certificate or token for its cluster's add-on" => {
                let labels = json!({CLUSTER_LABEL: cluster, ADDON_LABEL: "probe"});
                let account = key(&self.path("probe-agent"));
                let accounts = self.api.objects(ACCOUNT);
                let token =
                    accounts.post_subresource(&account, "token", &json!({"spec": {}})).await;
                vec![
                    self.asks(CLIENT_SIGNER, labels.clone()).await,
                    self.asks("example.com/signer", labels).await,
                    is_allowed(token),
                ]
            }
            "Ask for another cluster's add-on, or for a node's certificate" => {
                let foreign = json!({CLUSTER_LABEL: "rights", ADDON_LABEL: "probe"});
                let node = Subject::new("system:node:a", &["system:nodes"]);
                let signer = "kubernetes.io/kube-apiserver-client-kubelet";
                let mut outcomes = vec![self.asks(CLIENT_SIGNER, foreign).await];
                for labels in [
                    json!({}),
                    json!({CLUSTER_LABEL: cluster}),
                    json!({CLUSTER_LABEL: cluster, ADDON_LABEL: "probe"}),
                ] {
                    let fields = request(&PrivateKey::generate().unwrap(), &node, signer, labels);
                    outcomes.push(self.creates(CSR, "rights-trial", fields).await);
                }
                outcomes
            }
            "Use what the add-on's manager has granted to the add-on" => {
                let scores = self.api.objects(SCORE);
                vec![is_allowed(scores.list(&Scope::namespace(cluster), drop).await)]
            }
            "Create Placements in a namespace of its own" => {
                let path = format!("{}/a", self.namespace);
                vec![self.creates(PLACEMENT, &path, json!({"spec": {}})).await]
            }
            "Bind a cluster set" => {
                let spec = json!({"spec": {"clusterSet": "global"}});
                vec![self.creates(SET_BINDING, &format!("{}/global", self.namespace), spec).await]
            }
            _ => panic!("the page has a row that no test tries: {row}"),
        }
    }
}

/// A cluster with a work and an add-on. Returns the clients of its agent and its add-on.
async fn equipped(cluster: &str) -> (Api, Api) {
    equip(cluster, join_by_hand(cluster).await).await
}

/// Returns the client of an agent that has a token, and that of its recovery token.
async fn equipped_with_token(name: &str) -> (Api, Api) {
    let cluster = Cluster::joined(name, &["--identity=token"]).await;
    let agent = with(Credentials::token(cluster.identity().await.text("token")));
    let recovery = cluster
        .hub
        .until(SECRET, &cluster.there("towline-recovery"), |it| it["data"]["token"].is_string())
        .await;
    drop(cluster);
    (equip(name, agent).await.0, with(Credentials::token(Secret::of(&recovery).text("token"))))
}

async fn equip(cluster: &str, agent: Api) -> (Api, Api) {
    let admin = hub().api();
    let workload = json!({"manifests": [config_map("default/a", "1")]});
    admin.create(WORK, &format!("{cluster}/app"), json!({"spec": {"workload": workload}})).await;
    admin.create(ADDON, &format!("{cluster}/probe"), json!({"spec": {}})).await;
    admin.create(ACCOUNT, &format!("{cluster}/probe-agent"), json!({})).await;
    let scores = json!([rule(&[SCORE.group()], &[SCORE.2], &["list"])]);
    bind(cluster, "scores", json!([{"kind": "Group", "name": addon_group(cluster)}]), scores).await;
    // With another subject, this binding outlasts a denial, so only admission refuses the tokens.
    let user = agent.whoami().await.unwrap();
    let asker = match user.starts_with("system:serviceaccount:") {
        true => json!({"kind": "User", "name": user}),
        false => json!({"kind": "Group", "name": group_of(cluster)}),
    };
    let askers = json!([asker, {"kind": "User", "name": "other"}]);
    let tokens = json!([rule(&[""], &["serviceaccounts/token"], &["create"])]);
    bind(cluster, "tokens", askers, tokens).await;
    let addon = install_addon(&agent, cluster).await;
    (agent, addon)
}

async fn tenant() -> Api {
    let admin = hub().api();
    admin.create(NAMESPACE, TENANT, json!({})).await;
    let path = format!("{TENANT}/tenant");
    let tenant = with(Credentials::token(&admin.account(&path).await));
    let anything = json!([rule(&["*"], &[PLACEMENT.2, SET_BINDING.2, WORK.2, SECRET.2], &["*"])]);
    bind(TENANT, "tenant", json!([account_subject(&path)]), anything).await;
    until_reads(&tenant, PLACEMENT, &format!("{TENANT}/a"), true).await;
    tenant
}

async fn team() -> Api {
    let admin = hub().api();
    admin.create(SET, TEAM, json!({})).await;
    admin.create(NAMESPACE, "rights-people", json!({})).await;
    let person = with(Credentials::token(&admin.account("rights-people/ada").await));
    hub()
        .towline(&[
            "grant",
            TEAM,
            "--group=system:serviceaccounts:rights-people",
            "--clusterset",
            TEAM,
        ])
        .await
        .ok();
    until_reads(&person, PLACEMENT, &format!("{TEAM}/a"), true).await;
    until_reads(&person, CLUSTER, NEIGHBOUR, true).await;
    person
}

#[tokio::test]
async fn each_identity_may_do_what_the_page_says_and_no_more() {
    let (by_token, team) = tokio::join!(equipped_with_token("rights-token"), team());
    let (own, denied, retired, rejoining, _, tenant) = tokio::join!(
        equipped("rights-own"),
        equipped("rights-denied"),
        equipped("rights-retired"),
        equipped("rights-rejoining"),
        join_by_hand(NEIGHBOUR),
        tenant(),
    );
    let said = hub().towline(&["deny", "rights-denied"]).await;
    assert_says(&said.err, "RoleBinding rights-denied/tokens still gives rights to rights-denied");
    said.ok();
    hub().towline(&["deny", "rights-rejoining", "--retire", "--allow-rejoin"]).await.ok();
    // A retired certificate must stay out when its cluster is back.
    hub().towline(&["deny", "rights-retired", "--retire"]).await.ok();
    let key = ask(&with_token(&hub().token), "rights-next", "rights-retired", "next").await;
    hub().towline(&["accept", "rights-retired"]).await.ok();
    until_reads(&issued("rights-next", &key).await, WORK, "rights-retired/app", true).await;
    until_reads(&rejoining.0, CSR, "any", true).await;
    until_reads(&denied.1, ADDON, "rights-denied/probe", false).await;

    let table = table();
    let (heading, rows) = table.split_first().unwrap();
    assert_eq!((heading.len(), rows.len()), (12, 19), "a row or a column has left the page");
    let mut wrong = Vec::new();
    for (column, title) in heading.iter().enumerate().skip(1) {
        let (api, cluster) = match *title {
            "Agent" => (own.0.clone(), "rights-own"),
            "Denied agent" => (denied.0.clone(), "rights-denied"),
            "Retired agent" => (retired.0.clone(), "rights-retired"),
            "Retired, may rejoin" => (rejoining.0.clone(), "rights-rejoining"),
            "Add-on" => (own.1.clone(), "rights-own"),
            "Denied add-on" => (denied.1.clone(), "rights-denied"),
            "Bootstrap token" => (with_token(&hub().token), "rights-own"),
            "Tenant" => (tenant.clone(), "rights-own"),
            "Team" => (team.clone(), "rights-own"),
            "Agent with a token" => (by_token.0.clone(), "rights-token"),
            "Recovery token" => (by_token.1.clone(), "rights-token"),
            _ => panic!("the page has a column that no test tries: {title}"),
        };
        let namespace = if *title == "Team" { TEAM } else { TENANT };
        let identity = Identity { api, cluster, namespace };
        for row in rows {
            let outcomes = identity.attempt(row[0]).await;
            if outcomes.iter().any(|&may| row[column] != if may { "yes" } else { "no" }) {
                wrong.push(format!("{title}: {}: {outcomes:?}", row[0]));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn the_bootstrap_account_is_limited_to_the_client_signer_too() {
    let token = hub().api().token("open-cluster-management/agent-registration-bootstrap").await;
    let account = Identity::new(with(Credentials::token(&token)), "rights-none");
    assert!(account.asks(CLIENT_SIGNER, json!({CLUSTER_LABEL: "rights-none"})).await);
    assert!(!account.asks("example.com/signer", json!({CLUSTER_LABEL: "rights-none"})).await);
}

#[tokio::test]
async fn the_hub_can_pass_on_its_own_rights_and_no_others() {
    let admin = hub().api();
    let token = admin.account("default/rights-hub").await;
    let rules = towline_hub::installation::cluster_rules(&towline_hub::Options {
        controllers: "registration".parse().unwrap(),
        ..Default::default()
    });
    admin.grant("rights-hub", account_subject("default/rights-hub"), json!(rules)).await;
    let pod = Identity::new(with(Credentials::token(&token)), "default");
    until_reads(&pod.api, CSR, "any", true).await;
    let grants = async |role: &str| {
        let subjects = json!([{"kind": "User", "name": "anyone"}]);
        let binding =
            json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects});
        pod.creates(CLUSTER_BINDING, "rights-trial", binding).await
    };
    assert!(grants("rights-hub").await);
    assert!(!grants("cluster-admin").await);
    assert!(!pod.reads(SECRET, "kube-system/any").await);
}
