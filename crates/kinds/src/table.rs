//! One row for each kind that needs more than the defaults.

use serde_json::Value;
use towline_api::json;

use crate::health::{Health, conventions, resources, workloads};

/// What Towline knows about one kind.
#[non_exhaustive]
pub struct Kind {
    pub group: &'static str,
    /// Empty for a kind that the table lacks.
    pub name: &'static str,
    pub plural: &'static str,
    pub order: Order,
    /// A JSON Pointer to the spec of its pods.
    pub pod_spec: Option<&'static str>,
    /// A JSON Pointer to the count that can be divided among clusters.
    pub replicas: Option<&'static str>,
    /// Deleting one loses the data that is stored in it.
    pub holds_data: bool,
    /// It runs to an end, and is not made again afterwards.
    pub runs_once: bool,
    /// It holds only maps of text, so it can be merged without the server's schema.
    pub is_plain_data: bool,
    pub(crate) health: fn(&Value) -> Option<Health>,
    /// Fields that each cluster's API server or controllers allocate. `*` stands for each item of a list.
    pub(crate) assigned: &'static [&'static str],
    /// Fields in which the cluster's value wins over that of a propagated copy.
    pub(crate) retained: &'static [&'static str],
    /// Lists that the schema calls atomic, though the cluster's controllers add items to them.
    pub extended_lists: &'static [&'static str],
    /// The status fields that add up over the clusters.
    pub(crate) summed: &'static [&'static str],
    /// The other status fields that the hub reads. A `?` goes before a condition's type.
    pub(crate) read: &'static [&'static str],
}

/// Objects are created in this order, and deleted in the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Order {
    /// These two can give the agent the right to create and delete any of the rest.
    ClusterRoles,
    ClusterRoleBindings,
    /// Namespaces, CRDs and the classes that other objects name.
    Definitions,
    Roles,
    RoleBindings,
    Policies,
    Configuration,
    Services,
    Workloads,
    /// The API server calls these, so their servers come before them.
    Extensions,
    Other,
}

const OTHER: Kind = Kind {
    group: "",
    name: "",
    plural: "",
    order: Order::Other,
    pod_spec: None,
    replicas: None,
    holds_data: false,
    runs_once: false,
    is_plain_data: false,
    health: conventions::custom,
    assigned: &[],
    retained: &[],
    extended_lists: &[],
    summed: &[],
    read: &[],
};

const fn row(group: &'static str, name: &'static str, plural: &'static str, order: Order) -> Kind {
    Kind { group, name, plural, order, health: resources::none, ..OTHER }
}

const ADMISSION: &str = "admissionregistration.k8s.io";
const NETWORKING: &str = "networking.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";
const POD_TEMPLATE: Option<&str> = Some("/spec/template/spec");
const REPLICAS: Option<&str> = Some("/spec/replicas");

static TABLE: &[Kind] = &[
    row(RBAC, "ClusterRole", "clusterroles", Order::ClusterRoles),
    row(RBAC, "ClusterRoleBinding", "clusterrolebindings", Order::ClusterRoleBindings),
    row("", "Namespace", "namespaces", Order::Definitions),
    Kind {
        holds_data: true,
        health: resources::crd,
        ..row(
            "apiextensions.k8s.io",
            "CustomResourceDefinition",
            "customresourcedefinitions",
            Order::Definitions,
        )
    },
    row("scheduling.k8s.io", "PriorityClass", "priorityclasses", Order::Definitions),
    row("storage.k8s.io", "StorageClass", "storageclasses", Order::Definitions),
    row("node.k8s.io", "RuntimeClass", "runtimeclasses", Order::Definitions),
    row(NETWORKING, "IngressClass", "ingressclasses", Order::Definitions),
    Kind {
        read: &["phase"],
        retained: &["/spec/claimRef"],
        ..row("", "PersistentVolume", "persistentvolumes", Order::Definitions)
    },
    row(RBAC, "Role", "roles", Order::Roles),
    row(RBAC, "RoleBinding", "rolebindings", Order::RoleBindings),
    Kind {
        extended_lists: &["/imagePullSecrets"],
        ..row("", "ServiceAccount", "serviceaccounts", Order::Policies)
    },
    row(NETWORKING, "NetworkPolicy", "networkpolicies", Order::Policies),
    row("", "ResourceQuota", "resourcequotas", Order::Policies),
    row("", "LimitRange", "limitranges", Order::Policies),
    Kind {
        summed: &["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"],
        ..row("policy", "PodDisruptionBudget", "poddisruptionbudgets", Order::Policies)
    },
    Kind { is_plain_data: true, ..row("", "Secret", "secrets", Order::Configuration) },
    Kind { is_plain_data: true, ..row("", "ConfigMap", "configmaps", Order::Configuration) },
    Kind {
        holds_data: true,
        read: &["phase"],
        health: resources::volume_claim,
        assigned: &["/spec/storageClassName", "/spec/volumeName"],
        retained: &["/spec/volumeName"],
        ..row("", "PersistentVolumeClaim", "persistentvolumeclaims", Order::Configuration)
    },
    Kind {
        read: &["loadBalancer"],
        health: resources::service,
        assigned: &[
            "/spec/clusterIP",
            "/spec/clusterIPs",
            "/spec/healthCheckNodePort",
            "/spec/ipFamilies",
            "/spec/ipFamilyPolicy",
            "/spec/ports/*/nodePort",
        ],
        retained: &["/spec/healthCheckNodePort"],
        ..row("", "Service", "services", Order::Services)
    },
    Kind {
        pod_spec: Some("/spec"),
        read: &["phase", "?Ready"],
        health: workloads::pod,
        assigned: &["/spec/nodeName", "/spec/preemptionPolicy", "/spec/priority"],
        retained: &["/spec/nodeName", "/spec/serviceAccountName", "/spec/serviceAccount"],
        extended_lists: &["/spec/tolerations"],
        ..row("", "Pod", "pods", Order::Workloads)
    },
    Kind {
        pod_spec: POD_TEMPLATE,
        replicas: REPLICAS,
        summed: &[
            "replicas",
            "readyReplicas",
            "updatedReplicas",
            "availableReplicas",
            "unavailableReplicas",
        ],
        read: &["observedGeneration", "?Available"],
        health: workloads::deployment,
        ..row("apps", "Deployment", "deployments", Order::Workloads)
    },
    Kind {
        pod_spec: POD_TEMPLATE,
        replicas: REPLICAS,
        summed: &[
            "replicas",
            "readyReplicas",
            "currentReplicas",
            "updatedReplicas",
            "availableReplicas",
        ],
        read: &["observedGeneration"],
        health: workloads::stateful_set,
        ..row("apps", "StatefulSet", "statefulsets", Order::Workloads)
    },
    Kind {
        pod_spec: POD_TEMPLATE,
        replicas: REPLICAS,
        summed: &["replicas", "readyReplicas", "availableReplicas"],
        read: &["observedGeneration"],
        health: workloads::replica_set,
        ..row("apps", "ReplicaSet", "replicasets", Order::Workloads)
    },
    Kind {
        pod_spec: POD_TEMPLATE,
        summed: &[
            "currentNumberScheduled",
            "desiredNumberScheduled",
            "updatedNumberScheduled",
            "numberReady",
            "numberAvailable",
            "numberUnavailable",
            "numberMisscheduled",
        ],
        read: &["observedGeneration"],
        health: workloads::daemon_set,
        ..row("apps", "DaemonSet", "daemonsets", Order::Workloads)
    },
    row("", "ReplicationController", "replicationcontrollers", Order::Workloads),
    Kind {
        pod_spec: POD_TEMPLATE,
        replicas: Some("/spec/parallelism"),
        summed: &["active", "succeeded", "failed"],
        read: &["startTime", "completionTime", "?Complete", "?Failed"],
        runs_once: true,
        health: workloads::job,
        assigned: &["/spec/selector"],
        ..row("batch", "Job", "jobs", Order::Workloads)
    },
    Kind {
        pod_spec: Some("/spec/jobTemplate/spec/template/spec"),
        read: &["active", "lastScheduleTime", "lastSuccessfulTime"],
        ..row("batch", "CronJob", "cronjobs", Order::Workloads)
    },
    Kind {
        summed: &["currentReplicas", "desiredReplicas"],
        ..row(
            "autoscaling",
            "HorizontalPodAutoscaler",
            "horizontalpodautoscalers",
            Order::Workloads,
        )
    },
    row("apiregistration.k8s.io", "APIService", "apiservices", Order::Extensions),
    row(
        ADMISSION,
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
        Order::Extensions,
    ),
    row(
        ADMISSION,
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
        Order::Extensions,
    ),
    row(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", Order::Extensions),
    row(
        ADMISSION,
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
        Order::Extensions,
    ),
    Kind {
        read: &["loadBalancer"],
        health: resources::load_balanced,
        ..row(NETWORKING, "Ingress", "ingresses", Order::Other)
    },
];

impl Kind {
    /// By the object's `apiVersion` and `kind`.
    pub fn of(object: &Value) -> &'static Self {
        Self::find(json::group(object), object["kind"].as_str().unwrap_or_default())
    }

    pub fn find(group: &str, name: &str) -> &'static Self {
        first(|kind| kind.name == name && kind.group == group)
    }

    pub fn of_resource(group: &str, plural: &str) -> &'static Self {
        first(|kind| kind.plural == plural && kind.group == group)
    }

    /// For a name that is known to be of one of Kubernetes' own groups.
    pub(crate) fn named(name: &str) -> &'static Self {
        first(|kind| kind.name == name)
    }

    pub fn is_known(&self) -> bool {
        !self.name.is_empty()
    }
}

fn first(matches: impl Fn(&Kind) -> bool) -> &'static Kind {
    TABLE.iter().find(|kind| matches(kind)).unwrap_or(&OTHER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_custom_kind_with_a_built_in_name_is_not_that_kind() {
        assert_eq!(Kind::find("", "Service").order, Order::Services);
        assert!(!Kind::find("serving.knative.dev", "Service").is_known());
        assert!(!Kind::of_resource("batch.volcano.sh", "jobs").is_known());
    }
}
