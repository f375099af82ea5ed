//! Runs the access API beside the controllers. A hub that installs for itself also registers it.

use std::convert::Infallible;

use k8s_openapi::{
    api::core::v1::{ConfigMap, Service},
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::Client;
use serde_json::Value;
use towline_access::{
    installation::{api_service_keys, api_services, external_service, service_key},
    server::{NameHolder, NameHolders, Options},
};
use towline_api::names::CLUSTER_NAME_LABEL;
use towline_connect::{Access, Endpoint};
use towline_control::{
    Cache, Failure, Objects, Scope, Step, install, json, metrics, retry_forever,
};

use crate::{NAMESPACE, registration::holder::Holder};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const PLAIN_HUB: &str = "towline-hub";

/// With `address`, it tells the hub's API server to call it there. Otherwise the operator does.
pub async fn serve(hub: &Access, options: Options, address: Option<Endpoint>) -> Infallible {
    let certificate = options.certificate.clone();
    let once_serving = async {
        metrics::stay_ready();
        let Some(address) = &address else { return };
        let client = hub.link().client();
        retry_forever(async || {
            let read =
                certificate.current().map_err(|error| Failure::new("register access", error));
            register(&client, address, &read?.authority).await
        })
        .await;
    };
    towline_access::server::serve(hub, options, watch_holders, once_serving).await
}

fn watch_holders(client: &Client) -> NameHolders {
    let scope = Scope { namespace: NAMESPACE.into(), ..Scope::labels(CLUSTER_NAME_LABEL) };
    let read = |config_map| {
        let holder = Holder::from_config_map(config_map)?;
        Some(NameHolder {
            cluster: holder.cluster()?,
            sole_user: holder.sole_user().map(str::to_owned),
            is_denied: holder.denial_pending,
            cluster_uid: holder.cluster_uid,
        })
    };
    let cache = Cache::start(Objects::of::<ConfigMap>(client), scope, read);
    NameHolders { cache, key_of: Holder::key }
}

async fn register(client: &Client, address: &Endpoint, authority: &str) -> Result<(), Failure> {
    install::namespace(client, NAMESPACE).await?;
    let objects =
        [external_service(&address.host)].into_iter().chain(api_services(address.port, authority));
    for mut manifest in objects {
        let live = manifest.kind.objects(client).get(&manifest.key()).await;
        if live
            .step(format_args!("read {manifest}"))?
            .is_some_and(|live| !is_made_by_plain_hub(&live))
        {
            tracing::error!(
                "access will not work: {manifest} is someone else's, and is left alone"
            );
            continue;
        }
        json::map_at(&mut manifest.body, &["metadata", "labels"])
            .insert(MANAGED_BY.into(), PLAIN_HUB.into());
        install::object(client, &manifest).await?;
    }
    Ok(())
}

/// Whether `towline hub` has made this object for itself.
pub fn is_made_by_plain_hub(object: &Value) -> bool {
    json::label(object, MANAGED_BY) == Some(PLAIN_HUB)
}

/// Deletes what a hub with `--access-listen` has made for itself. While APIServices that nobody
/// serves remain, no namespace can be deleted.
pub async fn unregister(client: &Client) -> Result<(), Failure> {
    for key in api_service_keys() {
        Objects::of::<APIService>(client).delete_if(&key, is_made_by_plain_hub).await?;
    }
    Objects::of::<Service>(client).delete_if(&service_key(), is_made_by_plain_hub).await
}
