//! Reads a push cluster of Karmada, for `join --from-karmada`. It changes nothing there.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt, api::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};
use towline_access::cluster_view::{ClusterTaint, add_taints};
use towline_api::{
    access::{CLUSTER_GROUP, VERSION},
    cluster::ManagedCluster,
    names,
    propagation::{PROVIDER_LABEL, REGION_LABEL, ZONE_LABEL, ZONES_CLAIM},
};
use towline_connect::{Access, Credentials, ProxyHeaders, Route, only_certificates};
use towline_control::{Key, Objects, Step};
use towline_operator::secrets::Data;

#[derive(Deserialize)]
pub(super) struct KarmadaCluster {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    api_endpoint: String,
    #[serde(rename = "insecureSkipTLSVerification")]
    skips_tls_verification: bool,
    #[serde(rename = "proxyURL")]
    proxy_url: String,
    proxy_header: BTreeMap<String, String>,
    secret_ref: Option<SecretRef>,
    provider: String,
    region: String,
    /// Earlier versions of Karmada have this in place of `zones`.
    zone: String,
    zones: Vec<String>,
    taints: Vec<ClusterTaint>,
}

#[derive(Deserialize)]
struct SecretRef {
    namespace: String,
    name: String,
}

impl KarmadaCluster {
    pub(super) async fn read(karmada: &Client, name: &str) -> Result<Self> {
        let clusters = Objects::new(karmada, CLUSTER_GROUP, VERSION, "clusters");
        let found =
            clusters.get_as(&Key::global(name)).await.step("read the Cluster in Karmada")?;
        let cluster: Self = found.with_context(|| format!("that Karmada has no cluster {name}"))?;
        // A mistake should show before anything is installed.
        cluster.copy_to(&mut ManagedCluster::default())?;
        Ok(cluster)
    }

    /// The way by which Karmada reaches the cluster, with Karmada's own token.
    pub(super) async fn access(&self, karmada: &Client) -> Result<Access> {
        let SecretRef { namespace, name } = self.spec.secret_ref.as_ref().context(
            "Karmada holds no token for that cluster, as is usual in pull mode. Pass --managed-cluster-kubeconfig, or run towline join on the cluster itself",
        )?;
        let key = Key::new(namespace, name);
        let secret = Objects::of::<Secret>(karmada).get_as::<Secret>(&key).await;
        let secret = secret.step(format_args!("read Secret {key} in Karmada"))?;
        self.spec.access(&secret.with_context(|| format!("Karmada has no Secret {key}"))?.into())
    }

    /// Adds its labels, taints, provider, region and single zone.
    pub(super) fn copy_to(&self, cluster: &mut ManagedCluster) -> Result<()> {
        let spec = &self.spec;
        let labels = cluster.labels_mut();
        labels.extend(self.metadata.labels.clone().unwrap_or_default());
        let zone = if let [only] = spec.all_zones() { only } else { "" };
        for (key, value) in
            [(PROVIDER_LABEL, &*spec.provider), (REGION_LABEL, &spec.region), (ZONE_LABEL, zone)]
        {
            ensure!(
                names::is_label_value(value),
                "Karmada's {value:?} cannot be the value of the label {key}"
            );
            if !value.is_empty() {
                labels.insert(key.into(), value.into());
            }
        }
        // The hub finds out by itself whether the cluster is down.
        let taints: Vec<_> =
            spec.taints.iter().filter(|taint| !taint.says_down()).cloned().collect();
        Ok(add_taints(cluster, &taints)?)
    }

    /// A label cannot hold a list, so several zones become a claim on the cluster.
    pub(super) fn zones_claim(&self) -> Option<Value> {
        let zones = self.spec.all_zones();
        (zones.len() > 1).then(|| {
            json!({
                "apiVersion": "cluster.open-cluster-management.io/v1alpha1",
                "kind": "ClusterClaim",
                "metadata": { "name": ZONES_CLAIM },
                "spec": { "value": zones.join(",") },
            })
        })
    }
}

impl Spec {
    fn all_zones(&self) -> &[String] {
        if self.zones.is_empty() { std::slice::from_ref(&self.zone) } else { &self.zones }
    }

    fn access(&self, secret: &Data) -> Result<Access> {
        let server = self
            .api_endpoint
            .parse()
            .map_err(|problem| anyhow!("Karmada's apiEndpoint {problem}"))?;
        let mut ca = None;
        if !self.skips_tls_verification {
            let read = only_certificates(secret.bytes("caBundle"));
            ca = Some(
                read.map_err(|problem| anyhow!("the caBundle in Karmada's Secret {problem}"))?,
            );
        }
        let mut route = Route::new("managed", server, ca);
        route.insecure_skip_tls_verify = self.skips_tls_verification;
        // Karmada ignores the headers of a cluster that has no proxy.
        if !self.proxy_url.is_empty() {
            route.proxy = Some(
                self.proxy_url
                    .parse()
                    .map_err(|problem| anyhow!("Karmada's proxyURL {problem}"))?,
            );
            let split = |(name, values): (&String, &String)| {
                (name.clone(), values.split(',').map(str::to_owned).collect())
            };
            let headers: ProxyHeaders = self.proxy_header.iter().map(split).collect();
            route = route.with_proxy_headers(&headers).context("Karmada's proxyHeader")?;
        }
        let token = secret.text("token").trim();
        ensure!(!token.is_empty(), "Karmada's Secret has no token");
        Ok(Access { route, credentials: Credentials::token(token), namespace: None })
    }
}
