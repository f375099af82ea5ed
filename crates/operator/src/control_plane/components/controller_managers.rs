//! The two clients that run beside the API server: kube-controller-manager and Towline's hub. They
//! reach it by its Service's name, with no proxy.

use towline_api::operator::{NodePlacement, ResourceRequirement};
use towline_connect::{Route, StoredUser};
use towline_control::Manifest;
use towline_hub::Controllers;

use super::{
    builder::{Builder, KUBERNETES_TAG, PKI_MOUNT, https_probe, merge_flags, pki_path},
    component::{Component, ComponentObjects},
};
use crate::{
    access_listener,
    control_plane::{
        address::{Address, PORT},
        cert_store::SERVICE_ACCOUNT_KEY,
        error::InvalidKarmada,
        names::{
            ACCESS, ACCESS_PEERS, API_SERVER, HUB, KUBE_CONTROLLER_MANAGER, KUBECONFIG_CLUSTER,
            KUBECONFIG_KEY,
        },
    },
    pod::Program,
    secrets::Data,
};

const HUB_FIELD: &str = "karmadaControllerManager";
const KUBE_PORT: u16 = 10257;
/// Karmada has these features behind gates. Here a policy can always use them.
const ALWAYS_ON_GATES: [&str; 4] =
    ["PropagateDeps", "GracefulEviction", "Failover", "PropagationPolicyPreemption"];
/// None of these makes pods, because a workload here is only a template for the clusters.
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

pub(super) fn build_kube(builder: &mut Builder<'_>) -> Result<ComponentObjects, InvalidKarmada> {
    let plan = builder.plan;
    let given = &plan.spec.components.kube_controller_manager;
    let component = Component {
        names: &plan.names,
        field: "kubeControllerManager",
        suffix: KUBE_CONTROLLER_MANAGER,
        app: KUBE_CONTROLLER_MANAGER,
        settings: &given.pods,
    };
    let controllers = kube_controllers(&given.controllers);
    let ours = [
        ("controllers", &*controllers.join(",")),
        ("kubeconfig", &pki_path(KUBECONFIG_KEY)),
        ("authentication-kubeconfig", &pki_path(KUBECONFIG_KEY)),
        ("authorization-kubeconfig", &pki_path(KUBECONFIG_KEY)),
        ("use-service-account-credentials", "true"),
        ("leader-elect", "true"),
        ("cluster-name", "karmada"),
        ("cluster-signing-cert-file", &pki_path("ca.crt")),
        ("cluster-signing-key-file", &pki_path("ca.key")),
        ("root-ca-file", &pki_path("ca.crt")),
        ("service-account-private-key-file", &pki_path(SERVICE_ACCOUNT_KEY)),
        ("service-cluster-ip-range", plan.service_subnet()),
        ("secure-port", &KUBE_PORT.to_string()),
    ];
    let flags = merge_flags(&ours, &given.flags);
    let mut pod =
        builder.upstream_pod(&given.pods, KUBE_CONTROLLER_MANAGER, KUBERNETES_TAG, &flags);
    if let Some(main) = pod.containers.first_mut() {
        main.liveness_probe = Some(https_probe("/healthz", KUBE_PORT, 20, 9));
        main.readiness_probe = Some(https_probe("/healthz", KUBE_PORT, 2, 10));
    }
    let files = ["ca.crt", "ca.key", SERVICE_ACCOUNT_KEY];
    let secret = client_secret(builder, KUBE_CONTROLLER_MANAGER, builder.store.files(&files))?;
    let template = builder.template(&component, pod, &secret)?;
    Ok(component.deployment(template, secret))
}

/// The user's come first, because the first mention of a controller wins. Joining needs ours, so
/// they stay on unless the user turns them off by name.
fn kube_controllers(given: &[String]) -> Vec<&str> {
    let mut controllers: Vec<_> = given.iter().map(String::as_str).collect();
    for name in KUBE_CONTROLLERS {
        if !given.iter().any(|entry| entry.trim_start_matches('-') == name) {
            controllers.push(name);
        }
    }
    controllers
}

pub(super) fn build_hub(builder: &mut Builder<'_>) -> Result<ComponentObjects, InvalidKarmada> {
    let plan = builder.plan;
    let given = &plan.spec.components.karmada_controller_manager;
    let component = Component {
        names: &plan.names,
        field: HUB_FIELD,
        suffix: HUB,
        app: "karmada-controller-manager",
        settings: &given.pods,
    };
    let kubeconfig = format!("--kubeconfig={}", pki_path(KUBECONFIG_KEY));
    let mut args = vec!["hub".into(), "--no-install".into(), kubeconfig];
    let names = given.controllers.iter().map(|name| name.trim());
    let (known, unknown): (Vec<_>, Vec<_>) =
        names.partition(|name| name.parse::<Controllers>().is_ok());
    if !known.is_empty() {
        args.push(format!("--controllers={},*", known.join(",")));
    }
    if !unknown.is_empty() {
        builder.ignored.push(format!(
            "{HUB_FIELD}.controllers {} (the hub has no such controller)",
            unknown.join(", ")
        ));
    }
    for (gate, is_on) in plan.spec.feature_gates.iter().chain(&given.flags.feature_gates) {
        if !ALWAYS_ON_GATES.contains(&gate.as_str()) {
            builder.ignored.push(format!("feature gate {gate} (the hub has no such gate)"));
        } else if !is_on {
            builder.ignored.push(format!("feature gate {gate} (it is always on)"));
        }
    }
    let program = Program {
        key: plan.names.key(HUB),
        selector: component.selector(),
        args,
        account: "",
        setting: builder.setting,
    };
    let mut pod = program.pod(&NodePlacement::default(), &ResourceRequirement::default());
    let mut files = Data::default();
    let mut services = Vec::new();
    if plan.without_access.is_none() {
        let names = &plan.names;
        for (name, contents) in builder.store.access_certificate().files() {
            files.set(name, contents);
        }
        access_listener::add_to_pod(&mut pod, PKI_MOUNT, &names.service_host(ACCESS_PEERS));
        services.push(access_listener::service(&names.key(ACCESS), &program.selector));
        services.push(access_listener::peers_service(&names.key(ACCESS_PEERS), &program.selector));
    }
    let secret = client_secret(builder, HUB, files)?;
    let template = builder.template(&component, pod, &secret)?;
    let mut objects = component.deployment(template, secret);
    objects.supporting.extend(services);
    Ok(objects)
}

/// A Secret with these files, and a kubeconfig that has the component's own certificate.
fn client_secret(
    builder: &Builder<'_>,
    suffix: &str,
    mut data: Data,
) -> Result<Manifest, InvalidKarmada> {
    let names = &builder.plan.names;
    let server = Address::new(&names.service_host(API_SERVER), PORT).url()?;
    let route = Route::new(KUBECONFIG_CLUSTER, server, Some(builder.store.ca_certificate()));
    let pair = builder.store.pair(suffix);
    let user = StoredUser::Certificate { certificate: &pair.certificate, key: &pair.key };
    data.set(KUBECONFIG_KEY, route.kubeconfig_for(suffix, &user));
    Ok(data.into_secret(&names.key(&format!("{suffix}-config"))))
}
