//! The Secrets of hosted add-ons, which are on the cluster that runs this agent. The agent has rights
//! there only in the namespaces that someone has opened to it, so each has a watch of its own.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Mutex,
};

use towline_control::{Failure, Health, Queue, lock};

use super::secrets::{self, CredentialSecrets};
use crate::{secret::SecretPatch, session::Session};

/// The note that lists those namespaces, so that a Secret is found even if its add-on goes while
/// the agent is down.
const NAMESPACES_KEY: &str = "hosted-addon-namespaces";

pub(super) struct HostedSecrets<'a> {
    session: &'a Session<'a>,
    queue: Queue<String>,
    by_namespace: Mutex<HashMap<String, CredentialSecrets<'a>>>,
}

impl<'a> HostedSecrets<'a> {
    pub(super) fn new(session: &'a Session<'a>, queue: &Queue<String>) -> Self {
        let hosted = Self { session, queue: queue.clone(), by_namespace: Mutex::default() };
        for namespace in hosted.noted_namespaces() {
            hosted.watch(&namespace);
        }
        hosted
    }

    pub(super) fn all(&self) -> Vec<CredentialSecrets<'a>> {
        lock(&self.by_namespace).values().cloned().collect()
    }

    /// Fails unless the agent may read the namespace's Secrets.
    pub(super) async fn open(&self, namespace: &str) -> Result<CredentialSecrets<'a>, Failure> {
        let secrets = self.watch(namespace);
        secrets.cache.is_current().await;
        let health = secrets.cache.health().borrow().clone();
        if let Health::Failing(error) = health {
            lock(&self.by_namespace).remove(namespace);
            let step = format!("use namespace {namespace} of the hosting cluster");
            let advice =
                "Bind the ClusterRole whose name ends in `:hosted-addons` to the agent there";
            return Err(match error.code() {
                Some(403) => Failure::new(&step, format!("{error}. {advice}")),
                _ => Failure { step, cause: error },
            });
        }
        let mut namespaces = self.noted_namespaces();
        if namespaces.insert(namespace.to_owned()) {
            self.session.notes.write(&SecretPatch::json(NAMESPACES_KEY, Some(&namespaces))).await?;
        }
        Ok(secrets)
    }

    fn noted_namespaces(&self) -> BTreeSet<String> {
        self.session.notes.contents().json(NAMESPACES_KEY).unwrap_or_default()
    }

    fn watch(&self, namespace: &str) -> CredentialSecrets<'a> {
        let start = || {
            let session = self.session;
            let secrets = CredentialSecrets::watch(session.home, &session.cluster_name, namespace);
            let queue = self.queue.clone();
            secrets.cache.on_change(move |_, old, new| {
                queue.add_all(new.or(old).and_then(secrets::addon_of).map(str::to_owned));
            });
            secrets
        };
        lock(&self.by_namespace).entry(namespace.to_owned()).or_insert_with(start).clone()
    }
}
