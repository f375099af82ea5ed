//! A namespace is made on a cluster when something in it goes there, by a work that never changes
//! or deletes it.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube::Resource;
use serde_json::json;
use towline_api::{binding::PROPAGATED_LABEL, work::ManifestWork};
use towline_control::{Cache, Failure, Indexed, Key, Next, Objects, Queue, Scope, Step, json};
use towline_schedule::propagation::{claim::Subject, find, overrides};

use super::{Propagator, WHILE_UNSURE, WORKERS, marks, works::Work};

const LABEL: &str = "towline.dev/namespace";
const PREFIX: &str = "towline-namespace-";
/// A cluster's acceptance is no event to this queue.
const WHILE_UNACCEPTED: Duration = Duration::from_secs(10);

struct Namespaces<'a> {
    hub: &'a Propagator<'a>,
    /// The templates' works, by the work that makes their namespace.
    users: Indexed<Option<Key>, Work>,
    makers: Cache<()>,
}

fn maker_of(key: &Key, work: &Work) -> Option<Key> {
    let namespace = &work.note.template.as_ref()?.namespace;
    (!["", "default"].contains(&&**namespace) && !work.is_terminating)
        .then(|| Key::new(&key.namespace, &format!("{PREFIX}{namespace}")))
}

pub(super) async fn run(hub: &Propagator<'_>) -> Infallible {
    let makers = Cache::start(
        Objects::of::<ManifestWork>(&hub.fleet.client),
        Scope::labels(LABEL).metadata_only(),
        |_| Some(()),
    );
    let queue = Queue::of(makers.objects());
    let this = Namespaces { users: Indexed::new(hub.works.0.cache.clone(), maker_of), makers, hub };
    this.makers.synced().await;
    let waker = queue.clone();
    this.makers.on_change(move |key, _, _| waker.add(key.clone()));
    let waker = queue.clone();
    this.users.cache.on_change(move |key, old, new| {
        let [old, new] = [old, new].map(|work| maker_of(key, work?));
        if old != new {
            old.into_iter().chain(new).for_each(|maker| waker.add(maker));
        }
    });
    queue.run("namespaces", WORKERS, async |key| this.reconcile(&key).await).await
}

impl Namespaces<'_> {
    async fn reconcile(&self, key: &Key) -> Result<Next, Failure> {
        if !self.hub.is_live() || self.makers.live_since().is_none() {
            return Ok(Next::After(WHILE_UNSURE));
        }
        let (members, works) = (self.hub.members.all(), self.makers.objects());
        let (Some(member), Some(name)) = (
            find(&members, &key.namespace).filter(|member| !member.is_leaving),
            key.name.strip_prefix(PREFIX),
        ) else {
            return Ok(Next::Idle);
        };
        match (self.users.has(&Some(key.clone())), self.makers.is_absent(key)) {
            (false, false) => drop(
                works
                    .delete(key, json!({}))
                    .await
                    .step(format_args!("delete ManifestWork {key}"))?,
            ),
            (true, true) if !member.is_accepted() => return Ok(Next::After(WHILE_UNACCEPTED)),
            (true, true) => {
                let stored = Objects::of::<Namespace>(&self.hub.fleet.client)
                    .get(&Key::global(name))
                    .await
                    .step(format_args!("read namespace {name}"))?;
                let mut namespace = marks::contents(&stored.unwrap_or_else(|| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } })));
                let policies = self.hub.overrides.global.values();
                let subject = Subject::of(&namespace);
                let policies: Vec<_> = (policies.iter().map(|policy| &**policy))
                    .filter(|policy| overrides::may_apply(policy, &subject, Some(member)))
                    .collect();
                self.hub
                    .check_readable(&policies)
                    .and_then(|()| overrides::apply(&mut namespace, &policies, member))
                    .map_err(|problem| {
                        Failure::new(&format!("make namespace {name} on {}", member.name), problem)
                    })?;
                // So that a policy for the namespace itself may take it over.
                json::map_at(&mut namespace, &["metadata", "labels"])
                    .insert(PROPAGATED_LABEL.into(), "true".into());
                let config = json!({ "resourceIdentifier": { "resource": "namespaces", "name": name }, "updateStrategy": { "type": "CreateOnly" } });
                let work = json!({
                    "apiVersion": ManifestWork::api_version(&()),
                    "kind": "ManifestWork",
                    "metadata": { "namespace": key.namespace, "name": key.name, "labels": { LABEL: name } },
                    "spec": { "workload": { "manifests": [namespace] }, "manifestConfigs": [config], "deleteOption": { "propagationPolicy": "Orphan" } },
                });
                works
                    .create_if_absent(&work)
                    .await
                    .step(format_args!("create ManifestWork {key}"))?;
            }
            _ => {}
        }
        Ok(Next::Idle)
    }
}
