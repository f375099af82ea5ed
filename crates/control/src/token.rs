//! Asks the API server for a service account's token.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Client;
use serde_json::json;

use crate::{Failure, Key, Objects, Step};

/// It has no `Debug`, so that the token cannot reach a log.
#[non_exhaustive]
pub struct AccountToken {
    pub text: String,
    /// By the server's clock.
    pub expiry: Timestamp,
    /// The server may give it less time than was asked for.
    pub lifetime_seconds: i64,
}

impl AccountToken {
    pub async fn request(
        client: &Client,
        account: &Key,
        seconds: impl serde::Serialize,
    ) -> Result<Self, Failure> {
        let step = format!("get a token for ServiceAccount {account}");
        let request = json!({ "spec": { "expirationSeconds": seconds } });
        let accounts = Objects::of::<ServiceAccount>(client);
        let answer = accounts.post_subresource(account, "token", &request).await.step(&step)?;
        let read = || {
            Some(Self {
                text: answer["status"]["token"].as_str()?.to_owned(),
                expiry: answer["status"]["expirationTimestamp"].as_str()?.parse().ok()?,
                lifetime_seconds: answer["spec"]["expirationSeconds"].as_i64()?,
            })
        };
        read().ok_or_else(|| Failure::new(&step, "the answer holds none"))
    }
}
