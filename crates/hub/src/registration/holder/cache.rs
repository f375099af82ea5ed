//! The stored holders, and the certificate requests that change them, as the controllers see both.

use std::sync::Arc;

use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::ConfigMap};
use kube::Client;
use towline_api::names::CLUSTER_NAME_LABEL;
use towline_control::{Cache, Failure, Indexed, Objects, Scope, Step};

use super::{Holder, store};
use crate::{NAMESPACE, registration::certificate_request::CertificateRequest};

pub(crate) struct HolderCache {
    client: Client,
    pub(crate) stored: Cache<Holder>,
    /// By cluster name.
    pub(crate) requests: Indexed<String, CertificateRequest>,
}

pub(crate) fn watch(client: &Client) -> Cache<Holder> {
    let scope = Scope { namespace: NAMESPACE.into(), ..Scope::labels(CLUSTER_NAME_LABEL) };
    Cache::start(Objects::of::<ConfigMap>(client), scope, Holder::from_config_map)
}

impl HolderCache {
    pub(crate) fn start(client: &Client, stored: Cache<Holder>) -> Self {
        let requests = Cache::start(
            Objects::of::<CertificateSigningRequest>(client),
            CertificateRequest::scope(None),
            CertificateRequest::read,
        );
        let requests = Indexed::new(requests, |_, request| request.cluster.clone());
        Self { client: client.clone(), stored, requests }
    }

    /// The holder as it is stored, which may not yet reflect the latest approvals.
    pub(crate) fn get(&self, cluster: &str) -> Holder {
        self.stored.get(&Holder::key(cluster)).map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    pub(crate) fn requests_of(&self, cluster: &str) -> Vec<CertificateRequest> {
        let requests = self.requests.of(&cluster.to_owned());
        requests.into_iter().map(|(_, request)| Arc::unwrap_or_clone(request)).collect()
    }

    /// Brings the stored holder up to date with the approvals that the watch has delivered.
    pub(crate) async fn sync(&self, cluster: &str) -> Result<Holder, Failure> {
        let mut holder = self.get(cluster);
        holder.apply_approvals(&self.requests_of(cluster));
        self.save(cluster, holder).await
    }

    /// As [`Self::sync`], but an approval that the watch has yet to deliver counts too, so that a
    /// former holder gets no moment of access.
    pub(crate) async fn sync_with_server(&self, cluster: &str) -> Result<Holder, Failure> {
        let mut holder = self.get(cluster);
        let requests = if holder.user.is_empty() {
            self.requests_of(cluster)
        } else {
            CertificateRequest::list(&self.client, cluster).await?
        };
        holder.apply_approvals(&requests);
        self.save(cluster, holder).await
    }

    /// Writes the holder if it differs from the stored one.
    pub(crate) async fn save(&self, cluster: &str, holder: Holder) -> Result<Holder, Failure> {
        if holder == self.get(cluster) {
            return Ok(holder);
        }
        let written = store::write(&self.client, cluster, &holder).await.step(store::WRITE_STEP)?;
        Ok(self.stored.absorb(written).map_or(holder, Arc::unwrap_or_clone))
    }

    /// Ends the rights of every certificate that was issued for the name so far.
    pub(crate) async fn release_name(&self, cluster: &str) -> Result<(), Failure> {
        let requests = CertificateRequest::list(&self.client, cluster).await?;
        let release = |holder: &mut Holder| {
            holder.apply_approvals(&requests);
            holder.release_name();
        };
        store::update(&self.client, cluster, release).await?;
        Ok(())
    }
}
