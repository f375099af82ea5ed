//! Takes the steps of an upgrade, and watches over its result.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
    rbac::v1::ClusterRole,
};
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use towline_api::{
    cluster_manager::ClusterManager,
    connection::HubConnection,
    klusterlet::Klusterlet,
    operation::{Answer, OrderResult},
};
use towline_control::{Failure, Key, Kind, Objects, Scope, Step, json, retry_forever};

use super::plan;
use crate::{
    health::{self, Health},
    klusterlet::Layout,
    setup,
};

const POLL: Duration = Duration::from_secs(1);
/// An agent that crashes on its first works does so within this time.
const STEADY_FOR: Duration = Duration::from_secs(5);
/// A pull can fail once, and a proxy can restart.
const LONGEST_GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Upgrade {
    /// The id of the hub's order.
    pub order: String,
    pub issued: jiff::Timestamp,
    pub image: String,
    /// The name under which the hub knows this cluster.
    pub cluster: String,
    /// How long the new agent may take to reach the hub.
    pub patience: Duration,
}

/// What keeps the upgrade from being done.
enum NotDone {
    Waiting(String),
    Problem(String),
}

/// Returns the answer once it is stored. A second run returns the same one.
pub async fn install(client: &Client, upgrade: &Upgrade) -> Answer {
    let installer = Installer { client, upgrade };
    let answer = match retry_forever(|| installer.begin()).await {
        StartOutcome::Already(answer) => return answer,
        StartOutcome::Unsuitable(why) => {
            Answer::new(&upgrade.order, OrderResult::Skipped, &why.to_string())
        }
        StartOutcome::For(agent) => installer.watch_over(&agent).await,
    };
    retry_forever(|| installer.end(&answer)).await;
    answer
}

enum StartOutcome {
    For(Layout),
    Unsuitable(plan::Unsuitable),
    Already(Answer),
}

struct Installer<'a> {
    client: &'a Client,
    upgrade: &'a Upgrade,
}

impl Installer<'_> {
    async fn begin(&self) -> Result<StartOutcome, Failure> {
        let Upgrade { order, issued, image, cluster, .. } = self.upgrade;
        let operator = self.deployment(&setup::key()).await?;
        let own_answer = plan::answer(&operator).filter(|answer| answer.id == *order);
        if let Some(answer) =
            own_answer.clone().filter(|answer| answer.result != OrderResult::Running)
        {
            return Ok(StartOutcome::Already(answer));
        }
        if plan::is_outdated(&operator, *issued) {
            return Ok(StartOutcome::Unsuitable(plan::Unsuitable::Outdated));
        }
        let everything = Scope::default();
        let klusterlets = Objects::of::<Klusterlet>(self.client)
            .list_as(&everything)
            .await
            .step("list the Klusterlets")?;
        let hubs = Objects::of::<ClusterManager>(self.client)
            .list_as(&everything)
            .await
            .step("list the ClusterManagers")?;
        let changes_image =
            plan::container(&operator).is_none_or(|current| current.image != *image);
        let agent = match plan::agent_to_upgrade(&klusterlets, &hubs, cluster, changes_image) {
            Ok(agent) => agent,
            Err(why) => return Ok(StartOutcome::Unsuitable(why)),
        };
        if own_answer.is_none() {
            self.add_operator_rights().await?;
            let step = "change the operator's image";
            let is_rolled_out = Health::of(&operator, &[] as &[Value]).is_rolled_out;
            let patch = plan::begin(&operator, order, image, is_rolled_out);
            let mut patch = patch.ok_or_else(|| {
                Failure::new(step, "its Deployment has no container with arguments")
            })?;
            patch["metadata"]["annotations"][plan::ISSUED_ANNOTATION] = json!(issued);
            self.deployments().merge(&setup::key(), &patch).await.step(step)?;
            tracing::info!("the operator now has the image {image}");
        }
        Ok(StartOutcome::For(agent))
    }

    /// No rule is removed, so the previous operator can still run.
    async fn add_operator_rights(&self) -> Result<(), Failure> {
        let step = "add to the operator's rights";
        let roles = Objects::of::<ClusterRole>(self.client);
        let mut manifests = setup::manifests(&setup::Setting::default()).into_iter();
        let Some(wanted) = manifests.find(|it| it.kind == Kind::of::<ClusterRole>()) else {
            return Ok(());
        };
        let Some(mut role) = roles.get(&wanted.key()).await.step(step)? else { return Ok(()) };
        let mut rules = json::items(&role["rules"]).to_vec();
        let mut missing = json::items(&wanted.body["rules"]).to_vec();
        missing.retain(|rule| !rules.contains(rule));
        if !missing.is_empty() {
            rules.append(&mut missing);
            role["rules"] = json!(rules);
            roles.replace(&role).await.step(step)?;
        }
        Ok(())
    }

    async fn watch_over(&self, agent: &Layout) -> Answer {
        let Upgrade { order, patience, .. } = self.upgrade;
        let started = Instant::now();
        let grace = (*patience / 2).min(LONGEST_GRACE);
        let mut has_fresh_report = false;
        let mut fine_since = None;
        let mut failing_since = None;
        loop {
            let obstacle = self.obstacle(agent, &mut has_fresh_report).await;
            let cause = match obstacle.unwrap_or_else(|failure| {
                Some(NotDone::Waiting(format!("the installer {failure}")))
            }) {
                None if fine_since.get_or_insert_with(Instant::now).elapsed() >= STEADY_FOR => {
                    return Answer::new(order, OrderResult::Done, "");
                }
                None => {
                    failing_since = None;
                    None
                }
                Some(NotDone::Waiting(cause)) => {
                    fine_since = None;
                    Some(cause).filter(|_| started.elapsed() > *patience)
                }
                Some(NotDone::Problem(cause)) => {
                    fine_since = None;
                    let has_lasted =
                        failing_since.get_or_insert_with(Instant::now).elapsed() > grace;
                    Some(cause).filter(|_| has_lasted || started.elapsed() > *patience)
                }
            };
            if let Some(cause) = cause {
                return Answer::new(
                    order,
                    OrderResult::Failed,
                    &format!("It went back to its previous image, because {cause}"),
                );
            }
            sleep(POLL).await;
        }
    }

    /// The old agent's report would pass for the new one's, so it is deleted once that agent has gone.
    async fn obstacle(
        &self,
        agent: &Layout,
        has_fresh_report: &mut bool,
    ) -> Result<Option<NotDone>, Failure> {
        for (program, key) in [("operator", setup::key()), ("agent", agent.deployment())] {
            if let Some(obstacle) = self.rollout_obstacle(program, &key).await? {
                return Ok(Some(obstacle));
            }
        }
        let reports = Objects::of::<ConfigMap>(self.client);
        let key = agent.connection_report();
        if !*has_fresh_report {
            reports.delete(&key, Value::Null).await.step("clear the old agent's report")?;
            *has_fresh_report = true;
        }
        let report = reports.get(&key).await.step("read the agent's report")?.unwrap_or_default();
        Ok(match serde_json::from_value::<HubConnection>(report["data"].clone()) {
            Ok(report) if report.is_degraded() => Some(NotDone::Problem(format!(
                "the new agent cannot reach the hub. {}",
                report.message
            ))),
            Ok(_) => None,
            Err(_) => Some(NotDone::Waiting(
                "the new agent has not reported on its connection to the hub".into(),
            )),
        })
    }

    async fn rollout_obstacle(&self, program: &str, key: &Key) -> Result<Option<NotDone>, Failure> {
        let deployment = self.deployment(key).await?;
        let is_new = |pod_spec: &Value| pod_spec["containers"][0]["image"] == *self.upgrade.image;
        if !is_new(&deployment["spec"]["template"]["spec"]) {
            return Ok(Some(NotDone::Waiting(format!(
                "the {program}'s Deployment did not get the new image"
            ))));
        }
        let listed =
            Objects::of::<Pod>(self.client).list_as(&Scope::namespace(&key.namespace)).await;
        let mut pods: Vec<Value> = listed.step("list the pods")?;
        let selector = &deployment["spec"]["selector"]["matchLabels"];
        pods.retain(|pod| json::covers(&pod["metadata"]["labels"], selector));
        let (new, mut old): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| is_new(&pod["spec"]));
        old.retain(|pod| pod["status"]["phase"] == "Running");
        if Health::of(&deployment, &new).is_rolled_out && old.is_empty() {
            return Ok(None);
        }
        Ok(Some(match health::workload_problem(&deployment, &new) {
            Some(problem) => NotDone::Problem(format!("the new {program} does not run: {problem}")),
            None => NotDone::Waiting(format!("the new {program} did not turn ready in time")),
        }))
    }

    async fn end(&self, answer: &Answer) -> Result<(), Failure> {
        let patch = plan::end(&self.deployment(&setup::key()).await?, answer);
        self.deployments()
            .merge(&setup::key(), &patch)
            .await
            .step("record the upgrade's result")?;
        Ok(())
    }

    async fn deployment(&self, key: &Key) -> Result<Value, Failure> {
        let step = format!("read Deployment {key}");
        self.deployments()
            .get(key)
            .await
            .step(&step)?
            .ok_or_else(|| Failure::new(&step, "it does not exist"))
    }

    fn deployments(&self) -> Objects {
        Objects::of::<Deployment>(self.client)
    }
}
