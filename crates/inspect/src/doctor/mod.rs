//! Walks a kubeconfig's route hop by hop, then examines the hub and the agents that it leads to.

mod agent;
mod hub;
mod remedy;
mod route;
mod session;

use std::time::Duration;

use serde::Serialize;
use towline_connect::Access;

#[derive(Debug, Serialize)]
pub struct Section {
    pub title: String,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    pub milliseconds: Option<f64>,
    pub detail: String,
    /// Empty if nothing needs doing.
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Ok,
    Warning,
    Failed,
}

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self {
            name,
            verdict: Verdict::Ok,
            milliseconds: None,
            detail: detail.into(),
            fix: String::new(),
        }
    }

    fn warning(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warning, fix: fix.into(), ..Self::ok(name, detail) }
    }

    fn failed(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Failed, fix: fix.into(), ..Self::ok(name, detail) }
    }

    fn unchecked(name: &'static str, cause: impl std::fmt::Display) -> Self {
        Self::warning(name, format!("not checked: {cause}"), "")
    }

    fn took(self, time: Duration) -> Self {
        Self { milliseconds: Some(time.as_micros() as f64 / 1000.0), ..self }
    }
}

impl Section {
    pub fn has_failed(&self) -> bool {
        self.checks.iter().any(|check| check.verdict == Verdict::Failed)
    }
}

/// Hands over each section as it ends. `agent_namespaces` is asked once the route is known to work.
pub async fn examine(
    access: &Access,
    agent_namespaces: impl AsyncFnOnce(&kube::Client) -> Vec<String>,
    mut report: impl FnMut(Section),
) {
    let (checks, client) = route::walk(
        access,
        &session::Purpose::Any(access.namespace.as_deref().unwrap_or("default")),
    )
    .await;
    report(Section { title: format!("Route to {}", access.route), checks });
    let Some(client) = client else { return };
    hub::examine(&client).await.into_iter().for_each(&mut report);
    for namespace in agent_namespaces(&client).await {
        agent::examine(&client, &namespace).await.into_iter().for_each(&mut report);
    }
}
