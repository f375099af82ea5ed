//! Registers the hub's access API in a control plane. The hub's pods are on the host, so the API
//! server reaches them through an ExternalName.

use k8s_openapi::api::apps::v1::Deployment;
use towline_access::installation::{POD_PORT, external_service};
use towline_api::Condition;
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
