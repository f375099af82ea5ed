//! A kubeconfig for the same person on the same machine, with other servers. Files and plugins are
//! named and not copied, so that credentials are still renewed.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::write::print;
use crate::{
    Credentials, Material, Route,
    exec::{ExecPlugin, Interactive},
};

impl Credentials {
    /// A kubeconfig with a context for each route, under the route's name. The first is current.
    pub fn kubeconfig(&self, user_name: &str, routes: &[Route]) -> String {
        let cluster =
            |route: &Route| json!({ "name": route.name, "cluster": route.cluster_entry() });
        let context = |route: &Route| json!({ "name": route.name, "context": { "cluster": route.name, "user": user_name } });
        print(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": Vec::from_iter(routes.iter().map(cluster)),
            "users": [{ "name": user_name, "user": self.user_entry() }],
            "contexts": Vec::from_iter(routes.iter().map(context)),
            "current-context": routes.first().map_or("", |route| &route.name),
        }))
    }

    fn user_entry(&self) -> Map<String, Value> {
        // Spelled out, so that a new field cannot be forgotten here. Of an auth-provider only the
        // token is copied, since two files with one refresh token would spoil each other's login.
        let Self { certificate, token, basic, exec, has_auth_provider: _, impersonation } = self;
        let mut user = impersonation_fields(impersonation);
        let mut set = |field: &str, value: Value| drop(user.insert(field.into(), value));
        if let Some(pair) = certificate {
            for (field, material) in
                [("client-certificate", &pair.certificate), ("client-key", &pair.key)]
            {
                match material {
                    Material::File(path) => set(field, json!(path.to_string_lossy())),
                    Material::Inline(pem) => {
                        set(&format!("{field}-data"), json!(BASE64_STANDARD.encode(pem)));
                    }
                }
            }
        }
        match token {
            Some(Material::File(path)) => set("tokenFile", json!(path.to_string_lossy())),
            Some(Material::Inline(token)) => set("token", json!(String::from_utf8_lossy(token))),
            None => {}
        }
        if let Some((name, password)) = basic {
            set("username", json!(name));
            set("password", json!(password));
        }
        if let Some(plugin) = exec {
            set("exec", exec_entry(plugin));
        }
        user
    }
}

fn exec_entry(plugin: &ExecPlugin) -> Value {
    let env = plugin.env.iter().map(|(name, value)| json!({ "name": name, "value": value }));
    json!({
        "apiVersion": plugin.api_version,
        "command": plugin.command.to_string_lossy(),
        "args": plugin.args,
        "env": Vec::from_iter(env),
        "installHint": plugin.install_hint.as_deref().unwrap_or_default(),
        "provideClusterInfo": plugin.provide_cluster_info,
        "interactiveMode": match plugin.interactive {
            Interactive::Never => "Never",
            Interactive::IfAvailable => "IfAvailable",
            Interactive::Always => "Always",
        },
    })
}

fn impersonation_fields(headers: &HeaderMap) -> Map<String, Value> {
    let mut fields = Map::new();
    let mut groups = Vec::new();
    let mut extra = BTreeMap::<String, Vec<_>>::new();
    for (name, value) in headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        match name.as_str() {
            "impersonate-user" => drop(fields.insert("as".into(), value.into())),
            "impersonate-uid" => drop(fields.insert("as-uid".into(), value.into())),
            "impersonate-group" => groups.push(value),
            other => {
                let key = percent_decode_str(other.trim_start_matches("impersonate-extra-"));
                extra.entry(key.decode_utf8_lossy().into()).or_default().push(value);
            }
        }
    }
    if !groups.is_empty() {
        fields.insert("as-groups".into(), json!(groups));
    }
    if !extra.is_empty() {
        fields.insert("as-user-extra".into(), json!(extra));
    }
    fields
}

#[cfg(test)]
mod tests {
    use crate::Kubeconfig;

    #[test]
    fn each_kind_of_user_reads_back_the_same_from_another_folder() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "t").unwrap();
        std::fs::create_dir(folder.path().join("elsewhere")).unwrap();
        for user in [
            "{token: abc}",
            "{tokenFile: token}",
            "{username: ada, password: 'p: w'}",
            "{token: abc, as: ada, as-uid: '7', as-groups: [a, b], as-user-extra: {x.io/y: [z]}}",
            "{exec: {apiVersion: client.authentication.k8s.io/v1, command: ./login, args: [a], \
             env: [{name: A, value: b}], interactiveMode: Never, provideClusterInfo: true}}",
        ] {
            let original = folder.path().join("config");
            let text = format!(
                "clusters: [{{name: c, cluster: {{server: 'https://c', proxy-url: 'http://u:p@proxy', tls-server-name: hub}}}}]\n\
                 users: [{{name: u, user: {user}}}]\n\
                 contexts: [{{name: x, context: {{cluster: c, user: u}}}}]\ncurrent-context: x"
            );
            std::fs::write(&original, text).unwrap();
            let access = Kubeconfig::read(&original).unwrap().access(None).unwrap();
            let copy = folder.path().join("elsewhere/config");
            let routes = std::slice::from_ref(&access.route);
            std::fs::write(&copy, access.credentials.kubeconfig("hub", routes)).unwrap();
            assert_eq!(Kubeconfig::read(&copy).unwrap().access(None).unwrap(), access, "{user}");
        }
    }
}
