use towline_api::{access::ACCESS_ANNOTATION, names::ClusterNameError};

/// Why a Klusterlet cannot be installed until it is edited.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidKlusterlet {
    #[error("its name must be at most 63 lower-case letters, digits and inner hyphens")]
    Name,
    #[error("spec.namespace must be a namespace's name that starts with open-cluster-management-")]
    Namespace,
    #[error("an agent needs a namespace of its own, which {0} cannot be")]
    ReservedNamespace(String),
    #[error("deployOption.mode {0:?} is not Default, Singleton, Hosted or SingletonHosted")]
    Mode(String),
    #[error("a hosted Klusterlet stays hosted; delete it and create another")]
    NoLongerHosted,
    #[error("registrationConfiguration.registrationDriver.authType must be csr")]
    AuthType,
    #[error("the annotation {annotation} is {value:?}, not all or restricted")]
    Rights { annotation: &'static str, value: String },
    #[error("the annotation {ACCESS_ANNOTATION} must be true or false")]
    Access,
    #[error("the annotation towline.dev/identity must be certificate or token")]
    Identity,
    #[error("spec.clusterName: {0}")]
    ClusterName(ClusterNameError),
    #[error("{0:?} in kubeConfigSecrets is not the name of a Secret")]
    SecretName(String),
    #[error(
        "clusterAnnotations are over the limit of {each_kib} KiB each, or {all_kib} KiB in all"
    )]
    AnnotationsTooLarge { each_kib: usize, all_kib: usize },
    #[error("workConfiguration.{field} is not a duration of under 292 years")]
    Duration { field: &'static str },
}
