//! Empties the namespace of a cluster that leaves: add-ons first, then works, each by priority.

use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    Condition, addon::ManagedClusterAddOn, cluster::ManagedCluster, names::REMOVAL_ANNOTATION,
    work::ManifestWork, work_status::APPLIED,
};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Objects, Scope, Step, json};

use super::WORKERS;

pub(crate) const DELETING: &str = "Deleting";
const PRIORITY_ANNOTATION: &str = "open-cluster-management.io/cleanup-priority";

/// How a cluster is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Removal {
    /// Leave the delivered objects on the cluster.
    pub keep_workloads: bool,
    /// Don't wait for the agent.
    pub force: bool,
}

impl Removal {
    /// Nothing for a cluster that was merely deleted.
    pub(crate) fn of(cluster: &ManagedCluster) -> Option<Self> {
        let options: Vec<&str> =
            cluster.annotations().get(REMOVAL_ANNOTATION)?.split(',').collect();
        Some(Self {
            keep_workloads: options.contains(&"keep-workloads"),
            force: options.contains(&"force"),
        })
    }

    /// An agent that is not accepted has no right to release anything, so it is not waited for.
    pub fn for_cluster(self, cluster: &ManagedCluster) -> Self {
        Self { force: self.force || !cluster.spec.hub_accepts_client, ..self }
    }

    pub(crate) fn annotation(self) -> String {
        let options =
            [(true, "remove"), (self.keep_workloads, "keep-workloads"), (self.force, "force")];
        options
            .iter()
            .filter(|option| option.0)
            .map(|option| option.1)
            .collect::<Vec<_>>()
            .join(",")
    }
}

#[derive(Default)]
pub(crate) struct Remaining {
    pub(crate) addons: Vec<Item>,
    pub(crate) works: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Item {
    pub(crate) key: Key,
    priority: u8,
    terminating: bool,
    orphans: bool,
    /// The agent has acted on the spec as it now is.
    acknowledged: bool,
}

impl Item {
    fn of(object: &Value) -> Self {
        let priority =
            json::annotation(object, PRIORITY_ANNOTATION).and_then(|text| text.parse().ok());
        let generation = &object["metadata"]["generation"];
        let conditions = json::items(&object["status"]["conditions"]);
        Self {
            key: Key::of_json(object),
            priority: priority.filter(|priority| *priority <= 100).unwrap_or(0),
            terminating: json::is_terminating(object),
            orphans: object["spec"]["deleteOption"]["propagationPolicy"] == "Orphan",
            acknowledged: json::items(&object["metadata"]["finalizers"]).is_empty()
                || conditions
                    .iter()
                    .any(|c| c["type"] == APPLIED && c["observedGeneration"] == *generation),
        }
    }
}

#[derive(Debug, PartialEq)]
enum Move<'a> {
    Orphan(Vec<&'a Item>),
    DeleteAddOns(Vec<&'a Item>),
    DeleteWorks(Vec<&'a Item>),
}

impl Remaining {
    pub(crate) fn is_empty(&self) -> bool {
        self.addons.is_empty() && self.works.is_empty()
    }

    fn next_move(&self, removal: Removal) -> Move<'_> {
        // Before add-ons go, since their works go with them. OCM's agent orphans only while it
        // applies, so it must also have seen the change.
        let unready = |work: &&Item| {
            !work.orphans || !(work.acknowledged || work.terminating || removal.force)
        };
        if removal.keep_workloads && self.works.iter().any(|work| unready(&work)) {
            return Move::Orphan(self.works.iter().filter(|work| !work.orphans).collect());
        }
        let items = if self.addons.is_empty() { &self.works } else { &self.addons };
        let lowest = items.iter().map(|item| item.priority).min();
        let due = items
            .iter()
            .filter(|item| removal.force || (Some(item.priority) == lowest && !item.terminating));
        if self.addons.is_empty() {
            Move::DeleteWorks(due.collect())
        } else {
            Move::DeleteAddOns(due.collect())
        }
    }
}

pub(crate) async fn remaining(client: &Client, cluster: &str) -> Result<Remaining, Failure> {
    let list = async |objects: Objects| {
        let mut items = Vec::new();
        let listed =
            objects.list(&Scope::namespace(cluster), |object| items.push(Item::of(&object))).await;
        listed
            .step(format_args!("list the {} of cluster {cluster}", objects.plural()))
            .map(|_| items)
    };
    let (addons, works) = tokio::try_join!(
        list(Objects::of::<ManagedClusterAddOn>(client)),
        list(Objects::of::<ManifestWork>(client))
    )?;
    Ok(Remaining { addons, works })
}

/// Whether the API server refused a write for the size or the contents of the whole object, which
/// its other writers decide.
pub(crate) fn is_refused_for_contents(error: &RequestError) -> bool {
    error.is_too_large() || error.code() == Some(422)
}

/// Makes the next move, and returns what was there before it.
pub(super) async fn advance(
    client: &Client,
    cluster: &str,
    removal: Removal,
) -> Result<Remaining, Failure> {
    let remaining = remaining(client, cluster).await?;
    let next = remaining.next_move(removal);
    let orphans = matches!(next, Move::Orphan(_));
    make(client, cluster, next, removal.force).await?;
    // A work that cannot be changed or read in full would never be seen to orphan its objects.
    if orphans && removal.force {
        let rest = Removal { keep_workloads: false, ..removal };
        make(client, cluster, remaining.next_move(rest), true).await?;
    }
    Ok(remaining)
}

async fn make(client: &Client, cluster: &str, next: Move<'_>, force: bool) -> Result<(), Failure> {
    let works = Objects::of::<ManifestWork>(client);
    let release = force.then(|| json!({ "metadata": { "finalizers": null } }));
    let orphan = Some(json!({ "spec": { "deleteOption": { "propagationPolicy": "Orphan" } } }));
    let (objects, items, patch, delete) = match next {
        Move::Orphan(items) => (works, items, orphan, false),
        Move::DeleteAddOns(items) => {
            (Objects::of::<ManagedClusterAddOn>(client), items, release, true)
        }
        Move::DeleteWorks(items) => (works, items, release, true),
    };
    let change = async |item: &Item| {
        // Released before it is deleted, a work vanishes without telling the agent to clean up.
        if let Some(patch) = &patch {
            match objects.merge(&item.key, patch).await {
                // The cluster may have filled the object with its status, to leave no room.
                Err(error) if force && is_refused_for_contents(&error) => {
                    tracing::warn!("cannot change {} {}: {error}", objects.plural(), item.key);
                }
                written => drop(written?),
            }
        }
        if delete {
            objects.delete(&item.key, Value::Null).await?;
        }
        Ok(())
    };
    let changes = stream::iter(items).map(Ok).try_for_each_concurrent(WORKERS, async |item| {
        let outcome: Result<(), RequestError> = change(item).await;
        outcome.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    });
    changes.await.step(format_args!("remove the {} of cluster {cluster}", objects.plural()))
}

pub(super) fn condition(remaining: &Result<Remaining, Failure>) -> Condition {
    let (kind, items, hint) = match remaining {
        Err(failure) => {
            return Condition::new(DELETING, false, "DeletingError", failure.to_string());
        }
        Ok(left) if left.is_empty() => {
            return Condition::new(DELETING, true, "NoResource", "Nothing is left.");
        }
        Ok(left) if left.addons.is_empty() => ("work(s)", &left.works, "the cluster's agent"),
        Ok(left) => ("add-on(s)", &left.addons, "their managers"),
    };
    let names: Vec<&str> = items.iter().take(5).map(|item| item.key.name.as_str()).collect();
    let more = if items.len() > names.len() { ", ..." } else { "" };
    let message =
        format!("Waiting for {hint} to release {} {kind}: {}{more}", items.len(), names.join(", "));
    Condition::new(DELETING, false, "ResourceRemaining", message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item(name: &str, priority: &str) -> Item {
        Item::of(&json!({"metadata": {
            "name": name, "finalizers": ["held"], "generation": 1, "annotations": {PRIORITY_ANNOTATION: priority},
        }}))
    }

    #[test]
    fn addons_go_first_and_each_priority_waits_for_the_one_below() {
        let works = vec![item("late", "50"), item("invalid", "101"), item("early", "0")];
        let mut left = Remaining { addons: vec![item("addon", "100")], works };
        assert_eq!(left.next_move(Removal::default()), Move::DeleteAddOns(vec![&left.addons[0]]));
        left.addons.clear();
        assert_eq!(
            left.next_move(Removal::default()),
            Move::DeleteWorks(vec![&left.works[1], &left.works[2]])
        );
        left.works[1..].iter_mut().for_each(|work| work.terminating = true);
        assert_eq!(left.next_move(Removal::default()), Move::DeleteWorks(vec![]));
        let force = Removal { force: true, ..Removal::default() };
        assert_eq!(left.next_move(force), Move::DeleteWorks(left.works.iter().collect()));
    }

    #[test]
    fn kept_workloads_are_orphaned_and_acknowledged_before_anything_is_deleted() {
        let keep = Removal { keep_workloads: true, force: false };
        let mut left =
            Remaining { addons: vec![item("addon", "0")], works: vec![item("work", "0")] };
        assert_eq!(left.next_move(keep), Move::Orphan(vec![&left.works[0]]));
        left.works[0].orphans = true;
        assert_eq!(left.next_move(keep), Move::Orphan(vec![]));
        left.works[0].acknowledged = true;
        assert_eq!(left.next_move(keep), Move::DeleteAddOns(vec![&left.addons[0]]));
    }
}
