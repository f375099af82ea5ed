//! Policies and bindings as `explain` and `diff` read them: once, with those that the hub cannot read.

use std::{collections::BTreeMap, fmt::Display};

use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use towline_control::{Failure, Key, Kind};

use super::scoped::global_kind;
use crate::Proposal;

pub(super) struct Listed<K> {
    pub(super) readable: Vec<K>,
    /// For each of the others, a sentence that names it and says why, without its full stop.
    pub(super) unreadable: BTreeMap<Key, String>,
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned> Listed<K> {
    /// The hub-wide ones, and those of the namespace if there is one. "" stands for every namespace.
    pub(super) async fn read(
        client: &Client,
        proposal: &Proposal,
        namespace: Option<&str>,
    ) -> Result<Self, Failure> {
        let mut listed = Self { readable: Vec::new(), unreadable: BTreeMap::new() };
        let namespaced = namespace.map(|namespace| (Kind::of::<K>(), namespace));
        for (kind, namespace) in [(global_kind::<K>(), "")].into_iter().chain(namespaced) {
            for (key, object) in proposal.list(client, &kind, namespace).await? {
                match towline_control::typed(object) {
                    Ok(object) => listed.readable.push(object),
                    Err(why) => {
                        let sentence = format!("{} {key} cannot be read: {why}", kind.name);
                        listed.unreadable.insert(key, sentence);
                    }
                }
            }
        }
        Ok(listed)
    }
}

/// What an override policy that cannot be read means for the copies.
pub(super) fn override_note(sentence: impl Display) -> String {
    format!("{sentence}. The hub changes no copy of an object that it selects.")
}
