//! Registers a hub's access API with its API server. While a registered API is not served, no
//! namespace there can be deleted, so the APIServices come last and go first.

use k8s_openapi::{
    api::core::v1::ConfigMap, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use serde_json::Value;
use towline_access::{
    installation::{api_service_keys, api_services, front_proxy_key, why_unavailable},
    server::FrontProxy,
};
use towline_api::{Condition, access::ACCESS_CONDITION};
use towline_control::{Failure, Objects};
use towline_hub::access::is_made_by_plain_hub;

use crate::{cluster::OwnedObjects, owner::Owner};

/// Where the API server finds the hub.
pub(crate) struct Backend<'a> {
    pub(crate) port: u16,
    /// It vouches for the hub's certificate.
    pub(crate) authority: &'a str,
    /// Every pod of the hub has the listener, and one is ready.
    pub(crate) is_listening: bool,
}

/// `owned` is in the hub's own API server. Returns the condition that says how access stands.
pub(crate) async fn ensure(
    owned: &OwnedObjects,
    owner: &Owner,
    backend: Backend<'_>,
) -> Result<Condition, Failure> {
    let published = owned.inputs().get::<ConfigMap>(owner, &front_proxy_key()).await?;
    if let Err(error) = FrontProxy::read(&serde_json::json!(published)) {
        remove(owned).await?;
        return Ok(not_served("NoFrontProxy", format!("Access is off, because {error}.")));
    }
    let mut problems = Vec::new();
    for wanted in api_services(backend.port, backend.authority) {
        let seen = owned.get_of_any_owner(&wanted.kind, &wanted.key()).await?;
        let problem = match seen.as_deref() {
            Some(live) if !owned.owns(live) && !is_made_by_plain_hub(live) => Some(not_served(
                "APIServiceTaken",
                format!("{wanted} is someone else's, and is left alone."),
            )),
            None if !backend.is_listening => {
                Some(not_served("WaitingForHub", "The hub's pods do not listen yet."))
            }
            _ => availability(&*owned.write_over(seen, &wanted).await?),
        };
        problems.extend(problem);
    }
    let served = || {
        Condition::new(
            ACCESS_CONDITION,
            true,
            "Served",
            "Clusters that consent can be reached through the hub.",
        )
    };
    Ok(problems.into_iter().next().unwrap_or_else(served))
}

/// It starts no watch, and works without the right to APIServices, which only access needs.
pub(crate) async fn remove(owned: &OwnedObjects) -> Result<(), Failure> {
    let objects = Objects::of::<APIService>(owned.client());
    for key in api_service_keys() {
        objects.delete_if(&key, |live| owned.owns(live)).await?;
    }
    Ok(())
}

pub(crate) fn not_served(reason: &str, message: impl AsRef<str>) -> Condition {
    Condition::new(ACCESS_CONDITION, false, reason, message)
}

fn availability(api_service: &Value) -> Option<Condition> {
    why_unavailable(api_service).map(|why| not_served("APIServiceUnavailable", why))
}
