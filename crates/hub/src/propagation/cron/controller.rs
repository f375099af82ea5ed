use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use towline_api::{
    abridge,
    autoscaling::FederatedHPA,
    cron_autoscaling::{CronFederatedHPA, CronRule, Execution},
};
use towline_connect::RequestError;
use towline_control::{
    Cache, Controller, Failure, Key, Next, ObjectRef, Objects, Outcome, Scope, Step, Watches,
    events::Event, json,
};

use super::plan::{self, Plan};
use crate::propagation::scale::Scale;

/// A timer does not follow a change of the clock, so a long wait is made in parts.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MAX_MESSAGE_CHARS: usize = 300;

pub(in crate::propagation) struct CronController {
    client: Client,
    crons: Cache<CronFederatedHPA>,
}

impl Controller for CronController {
    type Key = Key;
    const NAME: &'static str = "cron autoscalers";

    fn watches(&self) -> Watches<Key> {
        Watches::new().map_ignoring_status(&self.crons, Key::clone)
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(cron) = self.crons.get(key) else { return Ok(Next::Idle) };
        let Plan { mut status, due, wake } = plan::plan(&cron, Timestamp::now());
        for (time, rule) in due {
            let mut run = Execution {
                schedule_time: time.into(),
                execution_time: Timestamp::now().into(),
                ..Default::default()
            };
            let event = match self.apply(&cron, rule, &mut run).await {
                Ok(()) => Event::normal("RuleRan", format!("Rule {} has run.", rule.name)),
                // The rule stays due while the server is only away or busy.
                Err(failure) if is_passing(&failure.cause) => return Err(failure.into()),
                Err(failure) => {
                    run.message = abridge(&format!("The hub {failure}"), MAX_MESSAGE_CHARS);
                    Event::warning(
                        "RuleFailed",
                        format!("Rule {} has failed. {}", rule.name, run.message),
                    )
                }
            };
            event.record_on(&self.crons.object_ref(key));
            plan::record(&mut status, rule, run);
        }
        status.conditions.set(plan::validity(&cron, &status), Timestamp::now());
        self.crons
            .patch_status(&cron, cron.status.as_ref(), &status)
            .await
            .step("update its status")?;
        Ok(wake.map_or(Next::Idle, |_| Next::at(wake).min(Next::After(LONGEST_WAIT))))
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.crons.object_ref(key))
    }
}

fn is_passing(error: &RequestError) -> bool {
    matches!(error, RequestError::Link(_)) || matches!(error.code(), Some(409 | 429 | 500..))
}

impl CronController {
    pub(in crate::propagation) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            crons: Cache::of(client, Scope::default()).empty_if_unserved(),
        }
    }

    async fn apply(
        &self,
        cron: &CronFederatedHPA,
        rule: &CronRule,
        run: &mut Execution,
    ) -> Result<(), Failure> {
        let target = &cron.spec.scale_target_ref;
        let namespace = Key::of(cron).namespace;
        if target.kind == "FederatedHPA" {
            let key = Key::new(&namespace, &target.name);
            let bounds = json!({ "minReplicas": rule.target_min_replicas, "maxReplicas": rule.target_max_replicas });
            let patch = json!({ "spec": json::without_nulls(bounds) });
            let written = Objects::of::<FederatedHPA>(&self.client).merge(&key, &patch).await;
            written.step(format_args!("change FederatedHPA {key}"))?;
            run.applied_min_replicas = rule.target_min_replicas;
            run.applied_max_replicas = rule.target_max_replicas;
        } else {
            let replicas = rule
                .target_replicas
                .ok_or_else(|| Failure::new("scale it", "the rule has no targetReplicas"))?;
            Scale::look_up(&self.client, &namespace, target)
                .await?
                .write(replicas.unsigned_abs(), None)
                .await?;
            run.applied_replicas = Some(replicas);
        }
        Ok(())
    }
}
