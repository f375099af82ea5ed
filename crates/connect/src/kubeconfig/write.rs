//! Kubeconfigs derived from a route. Every one that Towline writes comes from here.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Access, Credentials, Material, Route};

/// The user of a derived kubeconfig.
pub enum StoredUser<'a> {
    /// Names of files beside the kubeconfig, or of keys in its Secret.
    CertificateFiles {
        certificate: &'a str,
        key: &'a str,
    },
    TokenFile(&'a str),
    /// In PEM.
    Certificate {
        certificate: &'a str,
        key: &'a str,
    },
    Token(&'a str),
}

/// Why credentials cannot be copied into a kubeconfig for a pod.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotPortable {
    #[error("{0}")]
    Unreadable(Box<dyn std::error::Error + Send + Sync>),
    #[error("its credentials are not text")]
    NotText,
    #[error("it may not use a password or impersonation; {ADVICE}")]
    PasswordOrImpersonation,
    #[error("nothing in a pod renews its auth-provider's token; {ADVICE}")]
    AuthProvider,
    #[error("its exec plugin cannot run in a pod; {ADVICE}")]
    ExecPlugin,
    #[error("it has no token and no client certificate")]
    NoCredentials,
}

const ADVICE: &str = "give it a token or a client certificate";

impl Access {
    /// A kubeconfig for use elsewhere, with the contents of every file that this one names.
    pub fn to_self_contained_kubeconfig(&self) -> Result<String, NotPortable> {
        let Credentials { certificate, token, basic, exec, has_auth_provider, impersonation } =
            &self.credentials;
        let text = |material: &Material| {
            let bytes = material.read().map_err(|error| NotPortable::Unreadable(error.into()))?;
            String::from_utf8(bytes).map_err(|_| NotPortable::NotText)
        };
        if basic.is_some() || !impersonation.is_empty() {
            return Err(NotPortable::PasswordOrImpersonation);
        }
        if *has_auth_provider {
            return Err(NotPortable::AuthProvider);
        }
        match (certificate, token) {
            (Some(pair), _) => {
                let certificate = &text(&pair.certificate)?;
                let key = &text(&pair.key)?;
                Ok(self.route.kubeconfig(&StoredUser::Certificate { certificate, key }))
            }
            (None, Some(token)) => {
                Ok(self.route.kubeconfig(&StoredUser::Token(text(token)?.trim())))
            }
            (None, None) if exec.is_some() => Err(NotPortable::ExecPlugin),
            (None, None) => Err(NotPortable::NoCredentials),
        }
    }
}

impl Route {
    /// A kubeconfig with this whole route, its CA inlined, under the names that OCM's agent writes.
    pub fn kubeconfig(&self, user: &StoredUser<'_>) -> String {
        self.document("default-context", "default-auth", "configuration", user)
    }

    /// A kubeconfig for people, in which both the context and the user are called `name`.
    pub fn named_kubeconfig(&self, name: &str, user: &StoredUser<'_>) -> String {
        self.document(name, name, "default", user)
    }

    /// A kubeconfig under the names that kubeadm and Karmada write: the context is `user@cluster`.
    pub fn kubeconfig_for(&self, user_name: &str, user: &StoredUser<'_>) -> String {
        self.document(&format!("{user_name}@{}", self.name), user_name, "default", user)
    }

    /// A kubeconfig with no user and no context, as in `cluster-info`.
    pub fn anonymous_kubeconfig(&self) -> String {
        print(
            &json!({ "apiVersion": "v1", "kind": "Config", "clusters": [{ "name": self.name, "cluster": self.cluster_entry() }] }),
        )
    }

    fn document(
        &self,
        context: &str,
        user_name: &str,
        namespace: &str,
        user: &StoredUser<'_>,
    ) -> String {
        let user = match *user {
            StoredUser::CertificateFiles { certificate, key } => {
                json!({ "client-certificate": certificate, "client-key": key })
            }
            StoredUser::TokenFile(name) => json!({ "tokenFile": name }),
            StoredUser::Certificate { certificate, key } => json!({
                "client-certificate-data": BASE64_STANDARD.encode(certificate),
                "client-key-data": BASE64_STANDARD.encode(key),
            }),
            StoredUser::Token(token) => json!({ "token": token }),
        };
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": self.name, "cluster": self.cluster_entry() }],
            "users": [{ "name": user_name, "user": user }],
            "contexts": [{
                "name": context,
                "context": { "cluster": self.name, "user": user_name, "namespace": namespace },
            }],
            "current-context": context,
        });
        print(&document)
    }

    pub(super) fn cluster_entry(&self) -> Value {
        // Spelled out, so that a new field of `Route` cannot be forgotten here.
        let Self {
            name: _,
            server,
            ca,
            proxy,
            proxy_ca,
            tls_server_name,
            insecure_skip_tls_verify,
            disable_compression,
            extensions,
        } = self;
        // A kubeconfig has one bundle for both the server and the proxy.
        let mut bundles: Vec<&[u8]> = Vec::new();
        bundles.extend(ca.as_deref());
        if proxy_ca != ca {
            bundles.extend(proxy_ca.as_deref());
        }
        let bundle = bundles.join(&b'\n');
        let fields = [
            ("server", json!(server.as_str())),
            ("certificate-authority-data", json!(BASE64_STANDARD.encode(bundle))),
            ("proxy-url", json!(proxy.as_ref().map(|proxy| proxy.expose()))),
            ("tls-server-name", json!(tls_server_name)),
            ("insecure-skip-tls-verify", json!(insecure_skip_tls_verify)),
            ("disable-compression", json!(disable_compression)),
            ("extensions", json!(extensions)),
        ];
        let unset = [Value::Null, json!(false), json!(""), json!([])];
        fields.into_iter().filter(|(_, value)| !unset.contains(value)).collect()
    }
}

/// JSON is YAML too, and cannot fail to print.
pub(super) fn print(document: &Value) -> String {
    crate::to_yaml(document).unwrap_or_else(|_| document.to_string())
}
