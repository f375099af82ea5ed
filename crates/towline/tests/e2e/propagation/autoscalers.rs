//! FederatedHPAs on readings that the test serves, and CronFederatedHPAs.

use jiff::{SignedDuration, Timestamp};

use super::{metrics_api::MetricsApi, *};

fn target() -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"})
}

/// It may shrink at once.
pub(super) fn autoscaler(min: u32, max: u32, metric: Value) -> Value {
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 0}});
    json!({"scaleTargetRef": target(), "minReplicas": min, "maxReplicas": max, "metrics": [metric], "behavior": behavior})
}

pub(super) fn half_of_the_cpu() -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}})
}

/// `web` on the fleet's first two members. Each pod asks for one CPU.
struct Scaled<'a> {
    team: Team,
    members: [Api; 2],
    metrics: &'a [MetricsApi; 2],
}

impl<'a> Scaled<'a> {
    async fn start(name: &str, policy: Value, replicas: u32, metrics: &'a [MetricsApi; 2]) -> Self {
        let (team, [one, two, _]) = in_fleet(name).await;
        team.apply(POLICY, "p", sending(&[DEPLOYMENT], &["one", "two"], policy)).await;
        team.put(DEPLOYMENT, team.needing_cpus("web", replicas, 1)).await;
        Self { team, members: [one, two], metrics }
    }

    /// Waits until each member has this many replicas, and gives it their pods.
    async fn until_each_runs(&self, replicas: usize) {
        let long_ago = (Timestamp::now() - SignedDuration::from_hours(1)).to_string();
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": long_ago});
        let status = json!({"phase": "Running", "startTime": long_ago, "conditions": [ready]});
        for member in &self.members {
            let path = self.team.path("web");
            let live =
                member.until(DEPLOYMENT, &path, |it| it["spec"]["replicas"] == replicas).await;
            for number in member.list(POD, Scope::namespace(&self.team.name)).await.len()..replicas
            {
                add_pod(member, &live, number, status.clone()).await;
            }
        }
    }

    /// Each pod of the member uses this much, by a sample of this age.
    fn set_cpu(&self, member: usize, usage: &str, age_in_minutes: i64) {
        let time = (Timestamp::now() - SignedDuration::from_mins(age_in_minutes)).to_string();
        let sample = |number| json!({"metadata": {"name": format!("web-{number}")}, "timestamp": time, "window": "15s", "containers": [{"name": "main", "usage": {"cpu": usage}}]});
        let path = format!("metrics.k8s.io/v1beta1/namespaces/{}/pods", self.team.name);
        self.metrics[member].set(&path, (0..10).map(sample).collect());
    }

    fn set_all_cpus(&self, usage: &str) {
        (0..2).for_each(|member| self.set_cpu(member, usage, 0));
    }

    /// `path` follows the namespace. Both members have this value for each of the objects.
    fn set_custom(&self, path: &str, objects: &[&str], value: &str) {
        let item = |name| json!({"describedObject": {"name": name}, "timestamp": Timestamp::now().to_string(), "value": value});
        let path = format!("custom.metrics.k8s.io/v1beta2/namespaces/{}/{path}", self.team.name);
        self.metrics.iter().for_each(|api| api.set(&path, objects.iter().map(item).collect()));
    }

    async fn until_replicas(&self, expected: u32) {
        self.team
            .api
            .until(DEPLOYMENT, &self.team.path("web"), |it| it["spec"]["replicas"] == expected)
            .await;
    }
}

#[tokio::test]
async fn an_autoscaler_follows_the_metrics_of_all_clusters() {
    let members = [0, 1].map(|index| fleet().members[index].0.api());
    let metrics =
        [MetricsApi::register(&members[0]).await, MetricsApi::register(&members[1]).await];
    tokio::join!(
        grows_and_shrinks_within_its_bounds("hpa-divided", divided(), 2, &metrics),
        grows_and_shrinks_within_its_bounds("hpa-duplicated", json!({}), 1, &metrics),
        does_not_shrink_on_stale_samples(&metrics),
        follows_custom_metrics(&metrics),
    );
    for api in metrics {
        api.unregister().await;
    }
}

/// The template has `factor` replicas for each that one member runs.
async fn grows_and_shrinks_within_its_bounds(
    name: &str,
    policy: Value,
    factor: u32,
    metrics: &[MetricsApi; 2],
) {
    let web = Scaled::start(name, policy, 2 * factor, metrics).await;
    web.until_each_runs(2).await;
    web.set_all_cpus("1");
    web.team.apply(AUTOSCALER, "web", autoscaler(factor, 3 * factor, half_of_the_cpu())).await;
    web.until_each_runs(3).await;
    web.team.until_reason(AUTOSCALER, "web", "ScalingLimited", "TooManyReplicas").await;
    let status = web.team.api.get(AUTOSCALER, &web.team.path("web")).await["status"].take();
    assert_eq!(status["currentMetrics"][0]["resource"]["current"]["averageUtilization"], 100);
    assert_says(explained(fleet().hub, "fhpa/web", name).await, "(100% of their requests)");

    web.set_all_cpus("0");
    web.until_each_runs(1).await;
    web.team.until_reason(AUTOSCALER, "web", "ScalingLimited", "TooFewReplicas").await;
    web.team.api.delete(AUTOSCALER, &web.team.path("web")).await;
    let is_its = |query: &Value| query["spec"]["metrics"]["autoscaler"]["namespace"] == name;
    let queries = async || web.team.api.list(QUERY, Scope::default()).await;
    until("its queries to go", queries, |all| !all.iter().any(is_its)).await;
}

async fn does_not_shrink_on_stale_samples(metrics: &[MetricsApi; 2]) {
    let web = Scaled::start("hpa-stale", divided(), 4, metrics).await;
    web.until_each_runs(2).await;
    web.set_cpu(0, "10m", 0);
    web.set_cpu(1, "10m", 10);
    web.team.apply(AUTOSCALER, "web", autoscaler(1, 10, half_of_the_cpu())).await;
    let is_told = |it: &Value| {
        let active = condition(&it["status"], "ScalingActive");
        active["status"] == "True" && text(&active["message"]).contains("from two. two: its agent")
    };
    let told = web.team.api.until(AUTOSCALER, "hpa-stale/web", is_told).await;
    assert_eq!(told["status"]["desiredReplicas"], 4);
    assert_eq!(web.team.shares().await, "one=2 two=2");
    web.set_cpu(1, "10m", 0);
    web.until_replicas(1).await;
}

async fn follows_custom_metrics(metrics: &[MetricsApi; 2]) {
    let web = Scaled::start("hpa-custom", divided(), 2, metrics).await;
    web.until_each_runs(1).await;
    let each_ten = json!({"type": "AverageValue", "averageValue": "10"});
    web.set_custom("pods/*/requests", &["web-0"], "20");
    let of_pods =
        json!({"type": "Pods", "pods": {"metric": {"name": "requests"}, "target": each_ten}});
    web.team.apply(AUTOSCALER, "web", autoscaler(1, 10, of_pods)).await;
    web.until_each_runs(2).await;

    web.set_custom("services/web/queued", &["web"], "30");
    let service = json!({"apiVersion": "v1", "kind": "Service", "name": "web"});
    let of_service = json!({"type": "Object", "object": {"describedObject": service, "metric": {"name": "queued"}, "target": each_ten}});
    web.team.apply(AUTOSCALER, "web", autoscaler(1, 10, of_service)).await;
    web.until_replicas(6).await;
}

#[tokio::test]
async fn an_autoscaler_says_why_it_cannot_work() {
    let team = Team::new(paper_hub(), "hpa-blind").await;
    team.add_plain(&["a"]).await;
    team.apply(AUTOSCALER, "web", autoscaler(1, 10, half_of_the_cpu())).await;
    team.until_reason(AUTOSCALER, "web", "AbleToScale", "FailedGetBinding").await;
    team.apply(POLICY, "p", team.within(divided())).await;
    team.deploy(12).await;
    let why =
        team.until_reason(AUTOSCALER, "web", "ScalingActive", "FailedGetResourceMetric").await;
    assert_says(why, "hpa-blind-a: its agent is OCM's or an earlier one");
    team.until_shares("a=10").await;
    team.deploy(0).await;
    team.until_reason(AUTOSCALER, "web", "ScalingActive", "ScalingDisabled").await;
}

impl Team {
    /// Has the rule's last time count as missed, as it would after the hub had been down.
    async fn run_rule_now(&self, cron: &str, rule: usize) -> Value {
        let path = self.path(cron);
        let is_planned =
            |it: &Value| it["status"]["executionHistories"][rule]["nextExecutionTime"].is_string();
        let mut status = self.api.until(CRON, &path, is_planned).await["status"].take();
        let past = "2020-01-01T00:00:00Z";
        status["executionHistories"][rule]["nextExecutionTime"] = past.into();
        self.api.patch_status(CRON, &path, status).await;
        let touch = json!({"metadata": {"annotations": {"touched": Timestamp::now().to_string()}}});
        self.api.patch(CRON, &path, touch).await;
        let has_run =
            |it: &Value| it["status"]["executionHistories"][rule]["nextExecutionTime"] != past;
        self.api.until(CRON, &path, has_run).await["status"]["executionHistories"].take()
    }
}

#[tokio::test]
async fn cron_rules_scale_a_workload_and_move_an_autoscalers_bounds() {
    let team = Team::new(paper_hub(), "nightly").await;
    team.deploy(3).await;
    let replicas =
        async || team.api.get(DEPLOYMENT, "nightly/web").await["spec"]["replicas"].take();
    let rules = json!([
        {"name": "night", "schedule": "30 5 1 7 *", "timeZone": "Asia/Kolkata", "targetReplicas": 0, "successfulHistoryLimit": 2},
        {"name": "day", "schedule": "0 7 1 7 *", "targetReplicas": 5},
        {"name": "off", "schedule": "* * * * *", "targetReplicas": 9, "suspend": true},
    ]);
    team.apply(CRON, "web", json!({"scaleTargetRef": target(), "rules": rules})).await;
    team.apply(
        AUTOSCALER,
        "other",
        json!({"scaleTargetRef": {"kind": "Deployment", "name": "other"}, "maxReplicas": 2}),
    )
    .await;
    let autoscaler = json!({"apiVersion": AUTOSCALER.0, "kind": AUTOSCALER.1, "name": "other"});
    let rules = json!([{"name": "rush", "schedule": "* * * * *", "targetMinReplicas": 4, "targetMaxReplicas": 8}]);
    team.apply(CRON, "bounds", json!({"scaleTargetRef": autoscaler, "rules": rules})).await;

    for _ in 0..3 {
        team.run_rule_now("web", 0).await;
    }
    assert_eq!(replicas().await, 0);
    let histories = team.run_rule_now("web", 1).await;
    assert_eq!(replicas().await, 5);
    assert_says(text(&histories[0]["nextExecutionTime"]), "-07-01T00:00:00Z");
    assert_eq!(items(&histories[0]["successfulExecutions"]).len(), 2);
    assert_eq!(histories[1]["successfulExecutions"][0]["appliedReplicas"], 5);
    assert_eq!(histories[2], json!({"ruleName": "off"}));

    // This one runs by the clock, so the suspended rule has been due too.
    let moved =
        team.api.until(AUTOSCALER, "nightly/other", |it| it["spec"]["minReplicas"] == 4).await;
    assert_eq!(moved["spec"]["maxReplicas"], 8);
    assert_eq!(replicas().await, 5);
    team.api.delete(DEPLOYMENT, "nightly/web").await;
    let histories = team.run_rule_now("web", 1).await;
    assert_says(text(&histories[1]["failedExecutions"][0]["message"]), "not found");
    team.until_reason(CRON, "web", "Valid", "RuleFailed").await;
    assert_says(explained(paper_hub(), "cronfhpa/web", "nightly").await, "It set replicas to 0.");
}
