//! The objects that `apply` writes to the hub.

mod rollout;
mod supporting;

pub use self::{
    rollout::{
        InvalidRequest, Request, Selection, canary_name, named_clusters, placement, rollout,
        strategy,
    },
    supporting::{
        SECRETS_ROLE, bundle, namespace, secret, secrets_binding, secrets_binding_key, set_binding,
    },
};
