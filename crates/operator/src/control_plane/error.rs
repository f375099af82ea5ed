use towline_api::{
    access::ACCESS_ANNOTATION,
    karmada::{ADDRESS_ANNOTATION, LIFETIME_ANNOTATION},
};
use towline_connect::UrlError;

/// Why a `Karmada` cannot be installed until it is edited.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidKarmada {
    #[error(
        "its Services would be named {prefix}-…, which must start with a letter, hold no dot and be at most {max_chars} characters"
    )]
    Name { prefix: String, max_chars: usize },
    #[error("hostCluster.networking.dnsDomain is not a domain")]
    DnsDomain,
    #[error(
        "karmadaAPIServer.loadBalancerClass is not a name such as internal or example.com/internal"
    )]
    LoadBalancerClass,
    #[error("karmadaAPIServer.serviceSubnet is not a range such as 10.96.0.0/12")]
    ServiceSubnet,
    #[error("{ADDRESS_ANNOTATION} cannot be a wildcard")]
    WildcardAddress,
    #[error("{text:?} in {field} is neither an address nor a host name")]
    Host { field: &'static str, text: String },
    #[error(
        "leafCertValidityDays or {LIFETIME_ANNOTATION} must come to between a minute and 100 years"
    )]
    Lifetime,
    #[error("the annotation {ACCESS_ANNOTATION} must be true or false")]
    Access,
    #[error("etcd is either local or external, not both")]
    EtcdLocalAndExternal,
    #[error("etcd.external.endpoints must be URLs such as https://etcd.example.com:2379")]
    EtcdEndpoints,
    #[error("etcd.external.secretRef needs a name")]
    EtcdSecretName,
    #[error("etcd.local.replicas must be from 1 to {max}")]
    EtcdReplicas { max: i32 },
    #[error("etcd.local.volumeData takes only one of volumeClaim, hostPath and emptyDir")]
    SeveralEtcdVolumes,
    #[error("etcd.local.volumeData.volumeClaim needs a spec")]
    EtcdClaimWithoutSpec,
    /// A field that holds one of Kubernetes' own structures cannot be read as one.
    #[error("{field}: {cause}")]
    Malformed { field: String, cause: serde_json::Error },
    #[error(transparent)]
    Address(#[from] InvalidAddress),
}

#[derive(Debug, thiserror::Error)]
#[error("{endpoint} {cause}")]
pub(super) struct InvalidAddress {
    pub(super) endpoint: String,
    pub(super) cause: UrlError,
}
