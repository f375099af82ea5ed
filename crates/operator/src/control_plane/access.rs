//! Registers the hub's access API in a control plane. The hub's pods are on the host, so the API
//! server reaches them through an ExternalName.

use k8s_openapi::api::apps::v1::Deployment;
use towline_access::installation::{POD_PORT, external_service};
use towline_api::{
    Condition,
    access::{ACCESS_ANNOTATION, ACCESS_CONDITION},
};
use towline_control::{Failure, Kind};

use super::{
    cert_store::CertStore,
    instance::Instance,
    names::{ACCESS, HUB},
    plan::NoAccess,
    readiness,
};
use crate::{
    api_services::{self, Backend, not_served},
    cluster::OwnedObjects,
};

/// Whether the API server may still have APIServices for a listener that is about to go.
pub(super) fn is_being_turned_off(instance: &Instance<'_>) -> bool {
    let status = instance.karmada.status.as_ref();
    let last = status.and_then(|status| status.conditions.get(ACCESS_CONDITION));
    let was_served = last.is_some_and(|condition| condition.status == true.into());
    was_served && instance.plan.without_access.is_some()
}

/// `inside` are the owner's objects in the control plane. There is no condition if its owner has
/// turned access off.
pub(super) async fn ensure(
    instance: &Instance<'_>,
    inside: &OwnedObjects,
    store: &CertStore,
) -> Result<Option<Condition>, Failure> {
    if let Some(cause) = instance.plan.without_access {
        api_services::remove(inside).await?;
        return Ok(match cause {
            NoAccess::TurnedOff => None,
            NoAccess::OwnImage => Some(not_served(
                "OwnImage",
                format!(
                    "Access is off, because the hub has an image of its own, which may be too old for it. If it is not, set the annotation {ACCESS_ANNOTATION} to true."
                ),
            )),
            NoAccess::AggregatorRouting => Some(not_served(
                "AggregatorRouting",
                "Access is off, because the API server cannot reach the hub with enable-aggregator-routing. Remove that from karmadaAPIServer.extraArgs.",
            )),
            NoAccess::NoReplicas => Some(not_served("WaitingForHub", "The hub has no replicas.")),
        });
    }
    inside.ensure(&external_service(&instance.plan.names.service_host(ACCESS))).await?;
    let health = readiness::health(instance, Kind::of::<Deployment>(), HUB).await?;
    let backend = Backend {
        port: POD_PORT,
        authority: &store.access_certificate().authority,
        is_listening: health.is_some_and(|health| health.is_rolled_out),
    };
    api_services::ensure(inside, instance.owner, backend).await.map(Some)
}
