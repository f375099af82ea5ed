//! Restarts an add-on's pods when its kubeconfig changes, since clients read that only once.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use kube::Client;
use serde_json::{Value, json};
use towline_connect::{Kubeconfig, certificates_by_fingerprint};
use towline_control::{Failure, Key, Objects, Scope, Step, json};

/// On a Secret while its pods are still to be restarted, and then on their template. The value is
/// the time of the change.
pub(super) const CHANGED_ANNOTATION: &str = "towline.dev/kubeconfig-changed";

type Files = BTreeMap<String, Vec<u8>>;

/// Whether a client that has read the `old` files could fail where the `new` ones work. The same
/// route in other words, as another agent writes it, is no change.
pub(super) fn is_needed(old: &Files, new: &Files) -> bool {
    let meaning = |files: &Files| {
        let route = Kubeconfig::from_secret("add-on", files.clone()).ok()?.access(None).ok()?.route;
        let authorities = certificates_by_fingerprint(&route.ca.unwrap_or_default());
        let has_token = files.contains_key("token");
        Some(((route.server, route.proxy, route.tls_server_name, has_token), authorities))
    };
    if old.get("kubeconfig") == new.get("kubeconfig") {
        return false;
    }
    let Some((old_route, known)) = meaning(old) else { return false };
    // A client that also trusts a retired authority still works.
    meaning(new).is_none_or(|(route, authorities)| {
        route != old_route || authorities.keys().any(|it| !known.contains_key(it))
    })
}

/// Rolls each workload that mounts the Secret. A second call with the same `change` does nothing.
pub(super) async fn restart(client: &Client, secret: &Key, change: &str) -> Result<(), Failure> {
    let kinds = [
        Objects::of::<Deployment>(client),
        Objects::of::<DaemonSet>(client),
        Objects::of::<StatefulSet>(client),
    ];
    let annotations = json!({ CHANGED_ANNOTATION: change });
    let patch = json!({ "spec": { "template": { "metadata": { "annotations": annotations } } } });
    for objects in kinds {
        let step = format!("restart the {} that mount Secret {secret}", objects.plural());
        let mut users = Vec::new();
        let collect = |workload: Value| {
            if mounts(&workload, &secret.name) {
                users.push(Key::of_json(&workload));
            }
        };
        objects.list(&Scope::namespace(&secret.namespace), collect).await.step(&step)?;
        for key in users {
            objects.merge(&key, &patch).await.step(&step)?;
        }
    }
    Ok(())
}

fn mounts(workload: &Value, secret: &str) -> bool {
    json::items(&workload["spec"]["template"]["spec"]["volumes"]).iter().any(|volume| {
        let mut sources = json::items(&volume["projected"]["sources"]).iter();
        volume["secret"]["secretName"] == secret || sources.any(|it| it["secret"]["name"] == secret)
    })
}

#[cfg(test)]
mod tests {
    use towline_connect::{Route, StoredUser};
    use towline_pki::Authority;

    use super::*;

    fn files(server: &str, proxy: &str, context: &str) -> Files {
        let mut route = Route::new("hub", server.parse().unwrap(), None);
        route.proxy = proxy.parse().ok();
        let kubeconfig = route.named_kubeconfig(context, &StoredUser::Token("t"));
        [("kubeconfig".to_owned(), kubeconfig.into_bytes())].into()
    }

    #[test]
    fn a_new_authority_restarts_and_a_retired_one_does_not() {
        let [old, new] =
            ["old", "new"].map(|name| Authority::generate(name).unwrap().own().certificate.clone());
        let trusting = |ca: &str| {
            let route = Route::new("hub", "https://hub".parse().unwrap(), Some(ca.into()));
            let kubeconfig = route.named_kubeconfig("hub", &StoredUser::Token("t"));
            Files::from([("kubeconfig".to_owned(), kubeconfig.into_bytes())])
        };
        let both = trusting(&format!("{old}{new}"));
        assert!(is_needed(&trusting(&old), &both));
        assert!(!is_needed(&both, &trusting(&new)));
    }

    #[test]
    fn only_a_change_of_meaning_restarts() {
        let old = files("https://hub", "http://a:1", "one");
        assert!(!is_needed(&old, &files("https://hub", "http://a:1", "two")));
        assert!(!is_needed(&Files::new(), &old));
        assert!(is_needed(&old, &files("https://hub", "http://b:1", "one")));
        assert!(is_needed(&old, &files("https://hub", "http://ada:new@a:1", "one")));
        assert!(is_needed(&old, &files("https://other", "http://a:1", "one")));
    }
}
