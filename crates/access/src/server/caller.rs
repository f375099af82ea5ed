//! The user that the hub's API server says is calling.

use std::collections::BTreeMap;

use http::HeaderMap;

use crate::identity::Identity;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Caller {
    pub(super) identity: Identity,
    /// The hub's authorizer may judge by this and by the extras. No cluster is told either.
    pub(super) uid: String,
    pub(super) extra: BTreeMap<String, Vec<String>>,
    /// The headers that said all this, for a request that is relayed to another replica.
    pub(super) headers: HeaderMap,
}
