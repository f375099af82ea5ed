//! Asks each cluster what the bindings that may use it need to know.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::json;
use towline_api::{
    Freeform,
    binding::BindingSpec,
    interpreter::TypeName,
    propagation::Placement,
    query::{MAX_QUESTIONS, QuerySpec, SCHEDULING_QUERY},
};
use towline_control::{Controller, Key, Next, ObjectRef, Outcome, Watches};
use towline_schedule::propagation::{Member, find};

use crate::propagation::{
    caches::Caches,
    questions::{self, Questions},
};

const ALL: &str = "all clusters";
/// Each reconcile reads every binding, so a burst of changes shares one.
const PAUSE_PER_BINDING: Duration = Duration::from_micros(200);

pub(in crate::propagation) struct SchedulingQueryController<'a>(
    pub(in crate::propagation) &'a Caches,
);

impl Controller for SchedulingQueryController<'_> {
    type Key = &'static str;
    const NAME: &'static str = "scheduling queries";
    const WORKERS: usize = 1;

    fn watches(&self) -> Watches<Self::Key> {
        let mut watches = Watches::new().at_start(ALL);
        for cache in self.0.bindings.both() {
            watches = watches.on_change(cache, |queue, _, old, new| {
                let [old, new] = [old, new].map(|binding| binding.map(|it| &it.spec));
                if old != new && old.and_then(asking) != new.and_then(asking) {
                    queue.add(ALL);
                }
            });
        }
        let teams = &self.0.teams;
        watches
            .map(&teams.namespaces, |_, _| [ALL])
            .map_ignoring_status(&teams.sets, |_| ALL)
            .map(&teams.bindings, |_, _| [ALL])
            .on_change(&self.0.clusters, |queue, _, old, new| {
                let [old, new] = [old, new].map(|it| it.map(|it| Member::of(it).without_room()));
                if old != new {
                    queue.add(ALL);
                }
            })
            .on_change(self.0.queries.cache(), |queue, key, old, new| {
                if key.name == SCHEDULING_QUERY && old.map(|it| &it.spec) != new.map(|it| &it.spec)
                {
                    queue.add(ALL);
                }
            })
    }

    async fn reconcile(&self, _: &Self::Key) -> Outcome {
        let teams = &self.0.teams;
        let mut needs = Needs::default();
        self.0.bindings.each(|key, binding| {
            let is_of_team = teams.namespaces.get(&Key::global(&key.namespace)).is_some();
            needs.add(is_of_team.then_some(&key.namespace), &binding.spec);
        });
        let members = self.0.members.all();
        let clusters_of_team = |namespace: &str| {
            teams.confinement_of(namespace).ok().flatten().map(|it| it.members).unwrap_or_default()
        };
        let wanted = needs.by_cluster(&members, clusters_of_team);
        self.0.queries.sync(SCHEDULING_QUERY, &wanted, &members).await?;
        Ok(Next::Idle)
    }

    fn object(&self, _: &Self::Key) -> Option<ObjectRef> {
        None
    }

    fn pause_after(&self, _: &Self::Key) -> Duration {
        let mut count = 0;
        self.0.bindings.each(|_, _| count += 1);
        PAUSE_PER_BINDING * count
    }
}

fn asking(spec: &BindingSpec) -> Option<(Questions, &Placement)> {
    Some(Questions::of(spec)).filter(|it| !it.is_empty()).zip(spec.placement.as_ref())
}

/// By a team's namespace, if any, and the JSON of a placement's affinities. Most bindings share both.
#[derive(Default)]
struct Needs(BTreeMap<(Option<String>, String), Asked>);

#[derive(Default)]
struct Asked {
    placement: Placement,
    kinds: BTreeSet<TypeName>,
    requirements: BTreeMap<String, Freeform>,
}

impl Needs {
    fn add(&mut self, team: Option<&String>, spec: &BindingSpec) {
        let Some((questions, placement)) = asking(spec) else { return };
        let affinities =
            json!([placement.cluster_affinity, placement.cluster_affinities]).to_string();
        let blank = || Asked { placement: placement.clone(), ..Asked::default() };
        let asked = self.0.entry((team.cloned(), affinities)).or_insert_with(blank);
        asked.kinds.extend(questions.kind);
        asked.requirements.extend(questions.room);
    }

    /// A cluster that is asked nothing is left out.
    fn by_cluster(
        &self,
        members: &[Member],
        clusters_of_team: impl Fn(&str) -> Vec<Member>,
    ) -> BTreeMap<String, QuerySpec> {
        let mut all = BTreeMap::<String, QuerySpec>::new();
        for ((team, _), asked) in &self.0 {
            let allowed = team.as_deref().map(&clusters_of_team);
            let is_allowed =
                |it: &&Member| allowed.as_ref().is_none_or(|all| find(all, &it.name).is_some());
            for member in members.iter().filter(is_allowed) {
                if questions::is_asked(&asked.placement, member) {
                    asked.add_to(all.entry(member.name.clone()).or_default());
                }
            }
        }
        all
    }
}

impl Asked {
    /// Those of no team come first, so that a team cannot crowd them out.
    fn add_to(&self, spec: &mut QuerySpec) {
        for kind in &self.kinds {
            if spec.kinds.len() < MAX_QUESTIONS
                && let Err(position) = spec.kinds.binary_search(kind)
            {
                spec.kinds.insert(position, kind.clone());
            }
        }
        for (key, requirements) in &self.requirements {
            if spec.requirements.len() >= MAX_QUESTIONS {
                break;
            }
            spec.requirements.entry(key.clone()).or_insert_with(|| requirements.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};
    use towline_api::query::{QUERIES_CLAIM, QUERIES_VERSION};

    use super::*;

    fn member(name: &str) -> Member {
        let claims = json!([{"name": QUERIES_CLAIM, "value": QUERIES_VERSION}]);
        let cluster = json!({"metadata": {"name": name}, "spec": {"hubAcceptsClient": true}, "status": {"clusterClaims": claims}});
        Member::of(&from_value(cluster).unwrap())
    }

    fn divided_by_room(node_selector: Value) -> BindingSpec {
        let scheduling =
            json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"});
        from_value(json!({
            "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            "replicas": 1,
            "replicaRequirements": {"nodeClaim": {"nodeSelector": node_selector}},
            "placement": {"replicaScheduling": scheduling},
        }))
        .unwrap()
    }

    fn asked_clusters(team: Option<&str>, spec: &BindingSpec) -> Vec<String> {
        let mut needs = Needs::default();
        needs.add(team.map(String::from).as_ref(), spec);
        let members = ["ours", "theirs"].map(member);
        needs.by_cluster(&members, |_| vec![member("ours")]).into_keys().collect()
    }

    #[test]
    fn a_teams_binding_asks_only_the_teams_clusters() {
        let spec = divided_by_room(json!({"disk": "ssd"}));
        assert_eq!(asked_clusters(None, &spec), ["ours", "theirs"]);
        assert_eq!(asked_clusters(Some("team"), &spec), ["ours"]);
    }

    #[test]
    fn requirements_that_would_make_a_query_too_large_to_store_are_not_sent() {
        let spec = divided_by_room(json!({"disk": "x".repeat(2048)}));
        assert_eq!(asked_clusters(None, &spec), [""; 0]);
    }
}
