//! What works beside an agent that runs no scripts and answers no queries, and what is said of the rest.

use super::{
    autoscalers::{autoscaler, half_of_the_cpu},
    interpreters::pool,
    quotas::{RESOURCE_QUOTA, assigning},
    room::{add_node, by_room},
    services::{service, set_endpoints, sharing, until_given},
    *,
};

const POOL: Kind = Kind("example.com/v1", "Pool", "pools");

mod released {
    use towline_sandbox::Program;

    use super::*;

    /// `TOWLINE_RELEASED` names the program of the first release.
    #[tokio::test]
    #[cfg_attr(not(released), ignore = "needs TOWLINE_RELEASED")]
    async fn the_released_agent_gets_what_it_can_serve_and_the_rest_is_named() {
        let pair = Pair::start("beside-released", "released").await;
        let mut old = Cluster::on(&pair.hub, &pair.planes[1], pair.old).await;
        let bootstrap = old.folder.join("bootstrap.kubeconfig");
        let args = old.program().flag("bootstrap-kubeconfig", bootstrap).args;
        let program = std::env::var_os("TOWLINE_RELEASED").unwrap();
        old.launch(Program::new("agent", program, &old.folder).args(args));
        old.accept().await;
        let _new = pair.join_todays_agent().await;

        pair.scripts_run_on_the_hub(&pair.ship_a_pool().await).await;
        pair.unmeasured_room_is_named("beside-released=2 released=2").await;
        pair.use_the_other_features().await;
    }
}

mod ocm {
    use super::*;

    #[tokio::test]
    #[cfg_attr(not(ocm), ignore = "needs OCM_BIN")]
    async fn ocms_agent_gets_what_it_can_serve_and_the_rest_is_named() {
        let pair = Pair::start("beside-ocm", "ocm").await;
        let old = in_ocms_namespace(&pair.hub, &pair.planes[1], pair.old).await;
        let with_defaults = start_ocms_single_agent(&old, &[]);
        old.accept().await;
        let _new = pair.join_todays_agent().await;

        let team = pair.ship_a_pool().await;
        team.until_told("p-pool", "the feature gate RawFeedbackJsonString").await;
        drop(with_defaults);
        let _agent = start_ocms_single_agent(&old, &["--feature-gates=RawFeedbackJsonString=true"]);
        pair.scripts_run_on_the_hub(&team).await;
        // It reports no free capacity.
        pair.unmeasured_room_is_named("beside-ocm=4").await;
        pair.use_the_other_features().await;
    }
}

/// A cluster with today's agent and one with an older agent, on a hub of their own.
struct Pair {
    hub: Hub,
    new: &'static str,
    /// It sorts after the other name.
    old: &'static str,
    /// The new cluster's comes first.
    planes: [Plane; 2],
}

impl Pair {
    async fn start(new: &'static str, old: &'static str) -> Self {
        let member = async |name| {
            let plane = Plane::podless(&format!("plane-{name}")).await;
            let crds = towline_api::agent_crds();
            towline_control::install::crds(&plane.api().0, &crds).await.unwrap();
            plane
        };
        let hub_name = format!("hub-{new}");
        let (hub, first, second) =
            tokio::join!(Hub::start(&hub_name, YEAR), member(new), member(old));
        Self { hub, new, old, planes: [first, second] }
    }

    /// Returns once both clusters can get work.
    async fn join_todays_agent(&self) -> Cluster<'_> {
        let mut cluster = Cluster::on(&self.hub, &self.planes[0], self.new).await;
        cluster.join(&[]).await;
        for name in [self.new, self.old] {
            self.hub.api().until_condition(CLUSTER, name, AVAILABLE, "True").await;
            self.hub.api().until(CLUSTER, name, |it| items(&it["spec"]["taints"]).is_empty()).await;
        }
        cluster
    }

    fn members(&self) -> [Api; 2] {
        self.planes.each_ref().map(Plane::api)
    }

    /// OCM's agent gets only what may overwrite.
    fn to_both(&self, kind: Kind, mut policy: Value) -> Value {
        policy["conflictResolution"] = "Overwrite".into();
        sending(&[kind], &[self.new, self.old], policy)
    }

    fn names_the_old_agent(&self, object: &Value) -> bool {
        let words = format!(" {}: its agent is OCM's or an earlier one", self.old);
        object["status"].to_string().contains(&words)
    }

    /// Each cluster has three replicas, which are ready.
    async fn ship_a_pool(&self) -> Team {
        let team = Team::new(&self.hub, "scripted").await;
        let [new, old] = self.members();
        define(POOL, &[&team.api, &new, &old]).await;
        team.interpret(POOL, &[]).await;
        team.apply(POLICY, "p", self.to_both(POOL, divided())).await;
        team.apply(POOL, "p", pool(6)).await;
        for member in [new, old] {
            member.until(POOL, "scripted/p", |copy| copy["spec"]["size"] == 3).await;
            member.patch_status(POOL, "scripted/p", json!({"ready": 3, "noise": 1})).await;
        }
        team
    }

    async fn scripts_run_on_the_hub(&self, team: &Team) {
        team.until_status(POOL, "p", "ready", json!(6)).await;
        let words = format!("The script Retain does not run on {},", self.old);
        let copy = team.until_told("p-pool", &words).await["status"]["aggregatedStatus"][1].take();
        assert_eq!(copy["health"], "Healthy");
        assert_eq!(copy["status"], json!({"ready": 3}));
    }

    /// `shares` are those of four replicas, where both clusters have as much room.
    async fn unmeasured_room_is_named(&self, shares: &str) {
        let team = Team::new(&self.hub, "measured").await;
        for member in self.members() {
            add_node(&member, "measured.a", 8, json!([])).await;
        }
        team.apply(POLICY, "p", self.to_both(DEPLOYMENT, by_room())).await;
        team.deploy_in_pool("web", 4).await;
        team.until_shares(shares).await;
        let words = format!("The agent of {} is OCM's or an earlier one", self.old);
        team.until_told("web-deployment", &words).await;
    }

    async fn use_the_other_features(&self) {
        self.missing_metrics_are_named().await;
        self.quotas_arrive_and_are_summed().await;
        self.endpoints_arrive_and_none_are_reported().await;
        assert!(self.hub.api().list(QUERY, Scope::namespace(self.old)).await.is_empty());
    }

    async fn missing_metrics_are_named(&self) {
        let team = Team::new(&self.hub, "scaled").await;
        let policy =
            sending(&[DEPLOYMENT], &[self.old], json!({"conflictResolution": "Overwrite"}));
        team.apply(POLICY, "p", policy).await;
        team.deploy(4).await;
        team.apply(AUTOSCALER, "web", autoscaler(1, 10, half_of_the_cpu())).await;
        team.api.until(AUTOSCALER, "scaled/web", |it| self.names_the_old_agent(it)).await;
        team.keeps_shares(&format!("{}=4", self.old)).await;
    }

    async fn quotas_arrive_and_are_summed(&self) {
        let team = Team::new(&self.hub, "assigned").await;
        let [_, old] = self.members();
        team.api.create(QUOTA, "assigned/team", overwriting(assigning(&[(self.old, "4")]))).await;
        let hard = old.until_present(RESOURCE_QUOTA, "assigned/team").await["spec"]["hard"].take();
        assert_eq!(hard, json!({"cpu": "4"}));
        let status = json!({"hard": hard, "used": {"cpu": "2"}});
        old.patch_status(RESOURCE_QUOTA, "assigned/team", status).await;
        let is_summed = |quota: &Value| quota["status"]["overallUsed"]["cpu"] == "2";
        team.api.until(QUOTA, "assigned/team", is_summed).await;
    }

    async fn endpoints_arrive_and_none_are_reported(&self) {
        let team = Team::new(&self.hub, "shared").await;
        let [new, old] = self.members();
        let both = [self.new, self.old];
        let web = overwriting(service("shared/web")["spec"].take());
        team.api.create(SERVICE, "shared/web", web).await;
        team.apply(SHARED_SERVICE, "web", sharing(&both, &both)).await;
        set_endpoints(&new, "shared/web", &["192.0.2.1"]).await;
        set_endpoints(&old, "shared/web", &["192.0.2.2"]).await;
        until_given(&old, "shared", &[&format!("web {} 192.0.2.1", self.new)]).await;
        team.api.until(SHARED_SERVICE, "shared/web", |it| self.names_the_old_agent(it)).await;
        until_given(&new, "shared", &[]).await;
    }
}

/// An object with this spec, whose copies may overwrite what a cluster has.
fn overwriting(spec: Value) -> Value {
    let annotations = json!({"work.karmada.io/conflict-resolution": "overwrite"});
    json!({"metadata": {"annotations": annotations}, "spec": spec})
}
