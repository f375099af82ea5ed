//! The two clients that run beside the API server: kube-controller-manager and Towline's hub. They
//! reach it by its Service's name, with no proxy.

use towline_api::operator::{NodePlacement, ResourceRequirement};
use towline_connect::{Route, StoredUser};
use towline_control::Manifest;
use towline_hub::Controllers;

use super::{
    address::{Address, PORT},
    api_server,
    component::{self, Builder, Component, KUBERNETES_TAG, PKI, Part, tls_probe},
    store::SERVICE_ACCOUNT_KEY,
};
use crate::pod::Program;

pub(super) const KUBE_SUFFIX: &str = "kube-controller-manager";
pub(super) const HUB_SUFFIX: &str = "controller-manager";
pub(super) const CLUSTER_ENTRY: &str = "karmada-apiserver";
pub(super) const KUBECONFIG_KEY: &str = "karmada.config";
const KUBE_PORT: u16 = 10257;
/// Karmada's gates for what a policy alone turns on here.
const ALWAYS_ON: [&str; 4] =
    ["PropagateDeps", "GracefulEviction", "Failover", "PropagationPolicyPreemption"];
/// None that makes pods: a workload here is a template for the clusters.
const KUBE_CONTROLLERS: [&str; 9] = [
    "namespace",
    "garbagecollector",
    "serviceaccount-token",
    "ttl-after-finished",
    "bootstrapsigner",
    "tokencleaner",
    "csrcleaner",
    "csrsigning",
    "clusterrole-aggregation",
];

impl Builder<'_> {
    pub(super) fn kube_controller_manager(&self) -> Result<Part, String> {
        let given = &self.plan.spec.components.kube_controller_manager;
        let component = Component {
            field: "kubeControllerManager",
            suffix: KUBE_SUFFIX,
            app: KUBE_SUFFIX,
            settings: &given.pods,
        };
        // The first mention of a controller wins, and joining needs ours unless they are turned off by name.
        let is_unnamed = |name: &&str| {
            given.controllers.iter().all(|given| given.trim_start_matches('-') != *name)
        };
        let controllers: Vec<_> = given
            .controllers
            .iter()
            .map(String::as_str)
            .chain(KUBE_CONTROLLERS.into_iter().filter(is_unnamed))
            .collect();
        let file = |name| format!("{PKI}/{name}");
        let own = [
            ("controllers", &*controllers.join(",")),
            ("kubeconfig", &file(KUBECONFIG_KEY)),
            ("authentication-kubeconfig", &file(KUBECONFIG_KEY)),
            ("authorization-kubeconfig", &file(KUBECONFIG_KEY)),
            ("use-service-account-credentials", "true"),
            ("leader-elect", "true"),
            ("cluster-name", "karmada"),
            ("cluster-signing-cert-file", &file("ca.crt")),
            ("cluster-signing-key-file", &file("ca.key")),
            ("root-ca-file", &file("ca.crt")),
            ("service-account-private-key-file", &file(SERVICE_ACCOUNT_KEY)),
            ("service-cluster-ip-range", api_server::service_subnet(self.plan)),
            ("secure-port", &KUBE_PORT.to_string()),
        ];
        let mut pod = self.upstream_pod(
            &given.pods,
            (KUBE_SUFFIX, KUBERNETES_TAG),
            component::flags(&own, &given.flags),
        );
        for main in &mut pod.containers {
            main.liveness_probe = tls_probe("/healthz", KUBE_PORT, 20, 9);
            main.readiness_probe = tls_probe("/healthz", KUBE_PORT, 2, 10);
        }
        let secret =
            self.client_secret(KUBE_SUFFIX, &format!("ca.crt ca.key {SERVICE_ACCOUNT_KEY}"))?;
        Ok(self.deployed(&component, self.template(&component, pod, &secret)?, secret))
    }

    pub(super) fn hub(&self) -> Result<Part, String> {
        let (names, given) =
            (&self.plan.names, &self.plan.spec.components.karmada_controller_manager);
        let component = Component {
            field: "karmadaControllerManager",
            suffix: HUB_SUFFIX,
            app: "karmada-controller-manager",
            settings: &given.pods,
        };
        let mut args = vec![
            "hub".into(),
            "--no-install".into(),
            format!("--kubeconfig={PKI}/{KUBECONFIG_KEY}"),
        ];
        let (ours, unknown): (Vec<_>, Vec<_>) = given
            .controllers
            .iter()
            .map(|name| name.trim())
            .partition(|name| name.parse::<Controllers>().is_ok());
        if !ours.is_empty() {
            args.push(format!("--controllers={},*", ours.join(",")));
        }
        if !unknown.is_empty() {
            self.ignore(format!(
                "{}.controllers {} (the hub has no such controller)",
                component.field,
                unknown.join(", ")
            ));
        }
        for (gate, is_on) in self.plan.spec.feature_gates.iter().chain(&given.flags.feature_gates) {
            match ALWAYS_ON.contains(&&**gate) {
                true if *is_on => {}
                true => self.ignore(format!("feature gate {gate} (it is always on)")),
                false => self.ignore(format!("feature gate {gate} (the hub has no such gate)")),
            }
        }
        let program = Program {
            key: names.key(HUB_SUFFIX),
            selector: component.selector(names),
            args,
            account: "",
            setting: self.setting,
        };
        let (pod, secret) = (
            program.pod(&NodePlacement::default(), &ResourceRequirement::default()),
            self.client_secret(HUB_SUFFIX, "")?,
        );
        Ok(self.deployed(&component, self.template(&component, pod, &secret)?, secret))
    }

    /// The component's kubeconfig, with its own certificate, and these files.
    fn client_secret(&self, suffix: &str, files: &str) -> Result<Manifest, String> {
        let (server, pair) = (
            Address::new(&self.plan.names.host(api_server::SUFFIX), PORT).url()?,
            self.store.pair(suffix),
        );
        let route = Route::new(CLUSTER_ENTRY, server, Some(self.store.0.bytes("ca.crt").to_vec()));
        let mut data = self.store.part(files);
        data.set(
            KUBECONFIG_KEY,
            route.kubeconfig_for(
                suffix,
                &StoredUser::Certificate { certificate: &pair.certificate, key: &pair.key },
            ),
        );
        Ok(self.secret(&format!("{suffix}-config"), data))
    }
}
