use base64::prelude::*;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Client;
use serde_json::json;
use towline_api::{
    credentials::{self, IssuedToken, TOKEN_ISSUED},
    names::HUB_NAMESPACE,
};
use towline_control::{
    AccountToken, Controller, Failure, Key, Next, ObjectRef, Objects, Outcome, Step, Watches, json,
};

use super::plan::{self, Action};
use crate::registration::{
    certificate_request::{CertificateRequest, TokenWanted},
    cluster_label::{labelled_metadata, named_cluster},
    holder::HolderCache,
};

pub(crate) struct TokenController<'a> {
    client: &'a Client,
    holders: &'a HolderCache,
}

impl Controller for TokenController<'_> {
    /// A cluster's name.
    type Key = String;
    const NAME: &'static str = "agent tokens";

    fn watches(&self) -> Watches<String> {
        Watches::new()
            .map(&self.holders.requests.cache, |_, request| {
                request.token.as_ref().and_then(|_| named_cluster(&request.cluster))
            })
            .map(&self.holders.stored, |_, holder| holder.cluster().filter(|_| holder.has_token))
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        let holder = self.holders.get(name);
        let requests = self.holders.requests.cache.objects();
        let mut next = Next::Idle;
        for request in self.holders.requests_of(name) {
            match plan::action(&request, &holder) {
                Some(Action::Issue(wanted)) => self.issue(&request, &holder.user, wanted).await?,
                Some(Action::DeleteAt(time)) if time <= Timestamp::now() => {
                    let deleted = requests
                        .delete(&Key::global(&request.name), json!({ "uid": request.uid }))
                        .await;
                    deleted.step(format_args!("delete certificate request {}", request.name))?;
                }
                Some(Action::DeleteAt(time)) => next = next.min(Next::at(Some(time))),
                None => {}
            }
        }
        Ok(next)
    }

    fn object(&self, name: &String) -> Option<ObjectRef> {
        Some(
            Objects::of::<towline_api::cluster::ManagedCluster>(self.client)
                .object_ref(&Key::global(name)),
        )
    }
}

impl<'a> TokenController<'a> {
    pub(crate) fn new(client: &'a Client, holders: &'a HolderCache) -> Self {
        Self { client, holders }
    }

    /// Anyone with a bootstrap token can read the request, so the token is encrypted to its key.
    async fn issue(
        &self,
        request: &CertificateRequest,
        user: &str,
        wanted: &TokenWanted,
    ) -> Result<(), Failure> {
        let step = format!("issue a token for request {}", request.name);
        let issued = Timestamp::now();
        let token = self.request_token(&request.cluster, user, wanted, &step).await?;
        let expiry = token.expiry;
        let (type_, message) = match towline_pki::seal(&wanted.public_key, token.text.as_bytes()) {
            Ok(sealed) => {
                let sealed = BASE64_STANDARD.encode(sealed);
                (TOKEN_ISSUED, json!(IssuedToken { issued, expiry, sealed }).to_string())
            }
            Err(error) => ("Failed", error.to_string()),
        };

        let cache = &self.holders.requests.cache;
        let key = Key::global(&request.name);
        let live = cache.objects().get(&key).await.step(&step)?.unwrap_or_default();
        if json::metadata(&live, "uid") != request.uid || IssuedToken::in_request(&live).is_some() {
            return Ok(());
        }
        let mut conditions = json::items(&live["status"]["conditions"]).to_vec();
        conditions.push(
            json!({ "type": type_, "status": "True", "reason": "Answered", "message": message }),
        );
        let patch = json!({
            "metadata": { "resourceVersion": live["metadata"]["resourceVersion"] },
            "status": { "conditions": conditions },
        });
        cache.absorb(cache.objects().merge_subresource(&key, "status", &patch).await.step(&step)?);
        Ok(())
    }

    /// The account outlives its rights, as the record of the name does. A retired agent then gets
    /// the same 403 as one with a certificate.
    async fn request_token(
        &self,
        cluster: &str,
        user: &str,
        wanted: &TokenWanted,
        step: &str,
    ) -> Result<AccountToken, Failure> {
        let name = credentials::agent_account(user)
            .ok_or_else(|| Failure::new(step, "no account can have the agent's name"))?;
        let key = Key::new(HUB_NAMESPACE, &name);
        let accounts = Objects::of::<ServiceAccount>(self.client);
        let account = ServiceAccount {
            metadata: labelled_metadata(&key, cluster),
            ..ServiceAccount::default()
        };
        accounts.create_if_absent(&account).await.step(step)?;
        AccountToken::request(self.client, &key, plan::lifetime_seconds(wanted)).await
    }
}
