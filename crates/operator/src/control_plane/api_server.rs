//! kube-apiserver, and the Service in front of it.

use k8s_openapi::api::core::v1::{Container, PodSpec, Service, ServiceSpec, Volume, VolumeMount};
use serde_json::json;
use towline_api::karmada::ServiceType;
use towline_control::json;

use super::{
    address::PORT,
    component::{self, Builder, Component, KUBERNETES_TAG, PKI, Part, tls_probe},
    etcd,
    plan::Plan,
    store::{FRONT_PROXY_CLIENT, SERVICE_ACCOUNT_KEY},
};
use crate::{pod, secrets::Data};

pub(super) const SUFFIX: &str = "apiserver";
const FIELD: &str = "karmadaAPIServer";
const EXTERNAL_ETCD: &str = "/etc/karmada/etcd-client";

fn component<'a>(plan: &'a Plan<'_>) -> Component<'a> {
    Component {
        field: FIELD,
        suffix: SUFFIX,
        app: "karmada-apiserver",
        settings: &plan.spec.components.api_server.pods,
    }
}

pub(super) fn service(plan: &Plan<'_>) -> Service {
    let given = &plan.spec.components.api_server;
    let class = Some(given.load_balancer_class.clone())
        .filter(|class| !class.is_empty() && given.service_type == ServiceType::LoadBalancer);
    let spec = ServiceSpec {
        type_: json!(given.service_type).as_str().map(Into::into),
        load_balancer_class: class,
        ..ServiceSpec::default()
    };
    let mut service = component(plan).service(&plan.names, SUFFIX, &[("client", PORT)], spec);
    service.metadata.annotations = Some(given.service_annotations.clone());
    service
}

pub(super) fn service_subnet<'a>(plan: &'a Plan<'_>) -> &'a str {
    Some(&*plan.spec.components.api_server.service_subnet)
        .filter(|subnet| !subnet.is_empty())
        .unwrap_or("10.96.0.0/12")
}

/// An etcd that someone else runs.
pub(super) struct External<'a> {
    pub(super) endpoints: &'a [String],
    pub(super) secret: &'a str,
    pub(super) data: Data,
}

impl Builder<'_> {
    pub(super) fn api_server(&self, external: Option<&External<'_>>) -> Result<Part, String> {
        let (component, given) = (component(self.plan), &self.plan.spec.components.api_server);
        let mut files = format!(
            "ca.crt apiserver.crt apiserver.key front-proxy-ca.crt front-proxy-client.crt front-proxy-client.key {SERVICE_ACCOUNT_KEY}"
        );
        if external.is_none() {
            files += " etcd-ca.crt etcd-client.crt etcd-client.key";
        }
        let mut data = self.store.part(&files);
        let mut pod = self.upstream_pod(
            component.settings,
            ("kube-apiserver", KUBERNETES_TAG),
            self.api_server_flags(external),
        );
        if let Some(external) = external {
            pod::mount_secret(&mut pod, "etcd-client", external.secret, EXTERNAL_ETCD);
            // Rolls the pods when the user renews it.
            data.set("etcd-client.digest", json::digest(&json!(external.data.0)));
        }
        let mounts: Vec<VolumeMount> =
            self.typed(&format!("{FIELD}.extraVolumeMounts"), &given.extra_volume_mounts)?;
        for main in &mut pod.containers {
            main.volume_mounts.get_or_insert_default().extend(mounts.clone());
            // The official image's program has this file capability, and cannot be run without it.
            main.security_context
                .get_or_insert_default()
                .capabilities
                .get_or_insert_default()
                .add = Some(vec!["NET_BIND_SERVICE".into()]);
            main.liveness_probe = tls_probe("/livez?exclude=etcd", PORT, 20, 9);
            main.readiness_probe = tls_probe("/readyz", PORT, 2, 5);
        }
        let volumes: Vec<Volume> =
            self.typed(&format!("{FIELD}.extraVolumes"), &given.extra_volumes)?;
        pod.volumes.get_or_insert_default().extend(volumes);
        add_sidecars(
            &mut pod,
            self.typed(&format!("{FIELD}.sidecarContainers"), &given.sidecar_containers)?,
        );
        let secret = self.secret("apiserver-cert", data);
        Ok(self.deployed(&component, self.template(&component, pod, &secret)?, secret))
    }

    fn api_server_flags(
        &self,
        external: Option<&External<'_>>,
    ) -> std::collections::BTreeMap<String, String> {
        let (names, file) = (&self.plan.names, |name| format!("{PKI}/{name}"));
        let (servers, [ca, certificate, key]) = match external {
            Some(external) => (
                external.endpoints.join(","),
                ["ca.crt", "tls.crt", "tls.key"].map(|name| format!("{EXTERNAL_ETCD}/{name}")),
            ),
            None => (
                format!("https://{}:{}", names.host("etcd-client"), etcd::CLIENT_PORT),
                ["etcd-ca.crt", "etcd-client.crt", "etcd-client.key"].map(file),
            ),
        };
        let own = [
            ("secure-port", &*PORT.to_string()),
            ("tls-cert-file", &file("apiserver.crt")),
            ("tls-private-key-file", &file("apiserver.key")),
            ("tls-min-version", "VersionTLS13"),
            ("client-ca-file", &file("ca.crt")),
            ("authorization-mode", "Node,RBAC"),
            ("enable-bootstrap-token-auth", "true"),
            // No controller here would make the accounts, or release the volumes, that these expect.
            ("disable-admission-plugins", "StorageObjectInUseProtection,ServiceAccount"),
            ("enable-admission-plugins", "NodeRestriction"),
            ("allow-privileged", "true"),
            ("service-account-issuer", &format!("https://kubernetes.default.svc.{}", names.domain)),
            ("service-account-key-file", &file(SERVICE_ACCOUNT_KEY)),
            ("service-account-signing-key-file", &file(SERVICE_ACCOUNT_KEY)),
            ("proxy-client-cert-file", &file("front-proxy-client.crt")),
            ("proxy-client-key-file", &file("front-proxy-client.key")),
            ("requestheader-client-ca-file", &file("front-proxy-ca.crt")),
            ("requestheader-allowed-names", FRONT_PROXY_CLIENT),
            ("requestheader-username-headers", "X-Remote-User"),
            ("requestheader-group-headers", "X-Remote-Group"),
            ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
            ("etcd-servers", &servers),
            ("etcd-cafile", &ca),
            ("etcd-certfile", &certificate),
            ("etcd-keyfile", &key),
            ("service-cluster-ip-range", service_subnet(self.plan)),
            ("max-requests-inflight", "1500"),
            ("max-mutating-requests-inflight", "500"),
            // It serves until its Service has dropped it, then ends the agents' watches so that they move.
            ("shutdown-delay-duration", "3s"),
            ("shutdown-watch-termination-grace-period", "5s"),
        ];
        component::flags(&own, &self.plan.spec.components.api_server.flags)
    }
}

/// A sidecar runs as its image says, so our choice of user moves from the pod to our container.
fn add_sidecars(pod: &mut PodSpec, sidecars: Vec<Container>) {
    if let (Some(shared), Some(main), false) =
        (&mut pod.security_context, pod.containers.first_mut(), sidecars.is_empty())
    {
        let own = main.security_context.get_or_insert_default();
        (own.run_as_non_root, own.run_as_user, own.run_as_group) =
            (shared.run_as_non_root.take(), shared.run_as_user.take(), shared.run_as_group.take());
    }
    pod.containers.extend(sidecars);
}
