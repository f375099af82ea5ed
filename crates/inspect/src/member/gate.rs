//! Which gate has refused a request, and what would open it.
//!
//! The hub and the cluster refuse in Kubernetes' own words, and kubectl passes on nothing but those.
//! A refusal for lack of consent comes from Towline, and says by itself what to do.

use kube::Client;
use serde_json::json;
use towline_api::{
    access::{ALL_CLUSTERS, CLUSTER_GROUP, HUB_PREFIX},
    names::{is_dns_label, is_dns_subdomain},
};
use towline_connect::RequestError;
use towline_control::Objects;

use crate::words::quoted;

/// The kinds of the core group that Kubernetes' role `view` may read.
const CORE_VIEW: [&str; 9] = [
    "configmaps",
    "endpoints",
    "events",
    "namespaces",
    "persistentvolumeclaims",
    "pods",
    "pods/log",
    "serviceaccounts",
    "services",
];
const WORK_GROUP: &str = "work.open-cluster-management.io";
const READ: [&str; 3] = ["get", "list", "watch"];

/// The parts of `User "U" cannot VERB resource "R" in API group "G" in the namespace "N"`.
struct Denial<'a> {
    user: &'a str,
    verb: &'a str,
    resource: &'a str,
    group: &'a str,
    /// It is empty at the cluster scope.
    namespace: &'a str,
}

/// The error in words, and what to do about it.
pub async fn explain(hub: &Client, cluster: &str, error: &RequestError) -> String {
    let (text, advice) = explain_apart(hub, cluster, error).await;
    joined(text, advice)
}

/// The error in words, which a cluster may have written, and apart from them our own advice.
pub(crate) async fn explain_apart(
    hub: &Client,
    cluster: &str,
    error: &RequestError,
) -> (String, Option<String>) {
    let Some(status) = error.status() else { return (error.to_string(), None) };
    // Only the API server itself answers without a Status, when it has nobody to pass a request to.
    let is_from_aggregator =
        status.reason.contains(' ') || status.message.starts_with("the server ");
    let text = match status.code {
        404 if is_from_aggregator && !is_hub(hub).await => {
            "this cluster is not a hub. Name the hub with --context or --kubeconfig".into()
        }
        404 if is_from_aggregator => {
            "this hub does not offer access. To turn it on, run there: towline init --access".into()
        }
        503 if is_from_aggregator => {
            "the hub's access API does not answer. To find the cause, run: towline doctor".into()
        }
        403 if !error.is_anonymous() => {
            return (status.message.clone(), advise(hub, cluster, &status.message).await);
        }
        400 | 404 | 405 | 429 | 502 | 503 => status.message.clone(),
        _ => error.to_string(),
    };
    (text, None)
}

async fn is_hub(hub: &Client) -> bool {
    let served = Objects::discover(hub, "cluster.open-cluster-management.io", "v1").await;
    !served.is_err_and(|error| error.is_not_found())
}

pub async fn with_advice(hub: &Client, cluster: &str, text: &str) -> String {
    joined(text.to_owned(), advise(hub, cluster, text).await)
}

fn joined(text: String, advice: Option<String>) -> String {
    match advice {
        Some(advice) => format!("{text}\n{advice}"),
        None => text,
    }
}

/// Returns `None` unless `text` holds a refusal by the hub's RBAC or the cluster's.
pub async fn advise(hub: &Client, cluster: &str, text: &str) -> Option<String> {
    Denial::last_in(text)?;
    let reviews = Objects::new(hub, "authentication.k8s.io", "v1", "selfsubjectreviews");
    let review = reviews.create(&json!({})).await.ok()?;
    advice(cluster, review["status"]["userInfo"]["username"].as_str()?, text)
}

/// A cluster can write any text, so the commands name only `user`, whom the hub has vouched for.
fn advice(cluster: &str, user: &str, text: &str) -> Option<String> {
    let denial = Denial::last_in(text)?;
    let on_cluster = format!("{HUB_PREFIX}{user}");
    let place =
        if cluster == ALL_CLUSTERS { "A cluster".into() } else { format!("Cluster {cluster}") };
    if denial.user == on_cluster {
        return Some(format!(
            "{place} refused, at the gate of rights: its RBAC knows you as {on_cluster}. Its owner can run there:\n{}",
            denial.grant_on_cluster(&on_cluster)
        ));
    }
    if denial.user == user && denial.group == CLUSTER_GROUP {
        return Some(format!(
            "The hub refused, at the gate of reach. An administrator of the hub can run:\n{}",
            denial.grant_on_hub(cluster, user)
        ));
    }
    if denial.user == user
        && let Some(commands) = denial.grant_to_find_pods(cluster, user)
    {
        return Some(format!(
            "The hub refused to say which pods are meant. An administrator of the hub can run:\n{commands}"
        ));
    }
    (denial.verb == "impersonate" && ["users", "groups"].contains(&denial.resource) && denial.user != user).then(|| {
        format!("{place} refused, at the gate of consent: its agent may not act for the hub's users. Its owner can run there: towline join --access")
    })
}

impl<'a> Denial<'a> {
    fn last_in(text: &'a str) -> Option<Self> {
        let (before, rest) = text.rsplit_once("\" cannot ")?;
        let (_, user) = before.rsplit_once("User \"")?;
        let (verb, rest) = rest.split_once(" resource \"")?;
        let (resource, rest) = rest.split_once("\" in API group \"")?;
        let (group, rest) = rest.split_once('"')?;
        let namespace =
            rest.strip_prefix(" in the namespace \"").and_then(|it| it.split('"').next());
        let namespace = namespace.unwrap_or_default();
        let is_well_formed = is_dns_label(verb)
            && resource.split('/').all(is_dns_label)
            && [group, namespace].iter().all(|name| name.is_empty() || is_dns_subdomain(name));
        is_well_formed.then_some(Self { user, verb, resource, group, namespace })
    }

    /// As `kubectl create role` takes it: the group comes before the subresource.
    fn qualified_resource(&self) -> String {
        let (resource, subresource) =
            self.resource.split_at(self.resource.find('/').unwrap_or(self.resource.len()));
        let dot = if self.group.is_empty() { "" } else { "." };
        format!("{resource}{dot}{}{subresource}", self.group)
    }

    fn is_read(&self) -> bool {
        READ.contains(&self.verb) && !self.opens_stream()
    }

    fn opens_stream(&self) -> bool {
        ["pods/exec", "pods/attach", "pods/portforward"].contains(&self.resource)
    }

    fn grant_on_hub(&self, cluster: &str, user: &str) -> String {
        let resource = self.qualified_resource();
        if self.resource != "clusters/proxy" {
            return grant(
                "",
                user,
                "list-clusters",
                &format!("--verb=get,list,watch --resource={resource}"),
            );
        }
        if cluster == ALL_CLUSTERS {
            let commands = grant("", user, "search", &format!("--verb=get --resource={resource}"));
            return format!(
                "{commands}\nTo search only some clusters, give the role --resource-name='*' and a --resource-name for each."
            );
        }
        let (level, verbs) = match self.verb {
            _ if self.is_read() => ("read", "get"),
            "create" => ("exec", "get,create"),
            _ => ("change", "get,create,update,patch,delete"),
        };
        let rule = format!("--verb={verbs} --resource={resource} --resource-name={cluster}");
        grant("", user, &format!("{level}-{cluster}"), &rule)
    }

    /// `logs` reads an application or a work on the hub before it asks a cluster.
    fn grant_to_find_pods(&self, cluster: &str, user: &str) -> Option<String> {
        let (purpose, rule) = match self.resource {
            "manifestworkreplicasets" | "bundles" => (
                "read-applications",
                format!(
                    "--verb=get --resource=manifestworkreplicasets.{WORK_GROUP},bundles.towline.dev"
                ),
            ),
            "manifestworks" if self.namespace == cluster => {
                ("read-works", format!("--verb=list --resource=manifestworks.{WORK_GROUP}"))
            }
            _ => return None,
        };
        (!self.namespace.is_empty()).then(|| grant(self.namespace, user, purpose, &rule))
    }

    fn grant_on_cluster(&self, user: &str) -> String {
        let is_viewable = match self.group {
            "" => CORE_VIEW.contains(&self.resource),
            group => ["apps", "batch"].contains(&group),
        };
        if self.is_read() && is_viewable {
            return bind(self.namespace, user, "view", "--clusterrole=view");
        }
        let verbs = match self.verb {
            // kubectl opens a stream with a GET or a POST, depending on its version.
            _ if self.opens_stream() => "get,create".to_owned(),
            _ if self.is_read() => READ.join(","),
            verb => verb.to_owned(),
        };
        let name = format!("{}-{}", self.verb, self.resource.replace('/', "-"));
        grant(
            self.namespace,
            user,
            &name,
            &format!("--verb={verbs} --resource={}", self.qualified_resource()),
        )
    }
}

/// The commands that make a role and bind it.
fn grant(namespace: &str, user: &str, purpose: &str, rule: &str) -> String {
    let role = quoted(&object_name(user, purpose));
    let (kind, place) = scope(namespace);
    let binding = bind(namespace, user, purpose, &format!("--{kind}={role}"));
    format!("  kubectl create {kind} {role}{place} {rule}\n{binding}")
}

fn bind(namespace: &str, user: &str, purpose: &str, role_flag: &str) -> String {
    let (kind, place) = scope(namespace);
    let name = quoted(&object_name(user, purpose));
    format!("  kubectl create {kind}binding {name}{place} {role_flag} --user={}", quoted(user))
}

fn scope(namespace: &str) -> (&'static str, String) {
    if namespace.is_empty() {
        ("clusterrole", String::new())
    } else {
        ("role", format!(" -n {namespace}"))
    }
}

/// A user's name may be a URL, and an object's name may hold no slash.
fn object_name(user: &str, purpose: &str) -> String {
    let user = user.strip_prefix(HUB_PREFIX).unwrap_or(user);
    format!("towline:{purpose}:{}", user.replace(['/', '%'], "-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn denial(user: &str, verb: &str, resource: &str, group: &str, namespace: &str) -> String {
        let scope = if namespace.is_empty() {
            "at the cluster scope".into()
        } else {
            format!("in the namespace {namespace:?}")
        };
        format!(
            "Error: x is forbidden: User {user:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}\n"
        )
    }

    #[test]
    fn each_gate_is_named_with_what_opens_it() {
        let ada = "towline:hub:ada";
        for (text, expected) in [
            (
                denial("ada", "get", "clusters/proxy", CLUSTER_GROUP, ""),
                "clusterrole towline:read-edge:ada --verb=get --resource=clusters.cluster.karmada.io/proxy --resource-name=edge\n",
            ),
            (
                denial("ada", "patch", "clusters/proxy", CLUSTER_GROUP, ""),
                "--verb=get,create,update,patch,delete",
            ),
            (denial("ada", "create", "clusters/proxy", CLUSTER_GROUP, ""), "--verb=get,create --"),
            (
                denial("ada", "get", "manifestworkreplicasets", WORK_GROUP, "shop"),
                "role towline:read-applications:ada -n shop --verb=get",
            ),
            (denial("ada", "list", "manifestworks", WORK_GROUP, "edge"), "-n edge --verb=list"),
            (
                denial(ada, "list", "pods", "", "shop"),
                "rolebinding towline:view:ada -n shop --clusterrole=view --user=towline:hub:ada",
            ),
            (
                denial(ada, "list", "nodes", "", ""),
                "clusterrole towline:list-nodes:ada --verb=get,list,watch --resource=nodes\n",
            ),
            (
                denial(ada, "get", "pods/exec", "", "shop"),
                "-n shop --verb=get,create --resource=pods/exec\n",
            ),
            (
                denial(ada, "patch", "deployments/scale", "apps", "shop"),
                "--verb=patch --resource=deployments.apps/scale\n",
            ),
            (
                denial("system:serviceaccount:a:b", "impersonate", "users", "", ""),
                "gate of consent",
            ),
        ] {
            let advice = advice("edge", "ada", &text).unwrap();
            assert!(advice.contains(expected), "{advice}");
        }
    }

    #[test]
    fn a_cluster_cannot_put_words_into_a_command() {
        for text in [
            denial("eve", "create", "clusters/proxy", CLUSTER_GROUP, ""),
            denial("ada", "create", "secrets", "", ""),
            denial("towline:hub:ada", "get", "pods;reboot", "", ""),
            denial("towline:hub:ada", "get", "pods", "", "$(reboot)"),
            denial("ada", "list", "manifestworks", WORK_GROUP, "other-cluster"),
            "no refusal".into(),
        ] {
            assert_eq!(advice("edge", "ada", &text), None, "{text}");
        }
        let odd = advice(
            "edge",
            "https://id/a b",
            &denial("towline:hub:https://id/a b", "list", "pods", "", ""),
        );
        assert!(odd.unwrap().ends_with(
            "'towline:view:https:--id-a b' --clusterrole=view --user='towline:hub:https://id/a b'"
        ));
    }
}
