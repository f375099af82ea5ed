//! Reads a team from the hub, and writes its grant. People get their rights last and lose them first,
//! so a command that is cut off leaves nobody unconfined.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Namespace;
use kube::Client;
use serde_json::{Value, json};
use towline_api::{
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
    names::{self, RESERVED_PREFIX},
    team::{GRANT_ANNOTATION, Grant, TEAM_LABEL},
};
use towline_control::{Failure, Key, Manifest, Objects, Scope, Step, install::FIELD_MANAGER, json};

use super::objects;
use crate::{NAMESPACE, work::team_admission};

/// With it, the name of the team's rollout fits into a label.
const MAX_NAME_CHARS: usize = 30;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GrantError {
    #[error(
        "a team's name is at most {MAX_NAME_CHARS} lower-case letters, digits and inner hyphens, and is not reserved"
    )]
    Name,
    #[error("the hub has a namespace {0} that is not this team's; choose another name")]
    NamespaceTaken(String),
    #[error("namespace {0} is being deleted")]
    Terminating(String),
    #[error(
        "whoever may write in namespace {0} of a cluster controls that cluster, so no team can be given it"
    )]
    ReservedNamespace(String),
    #[error("the hub has no cluster set {0}")]
    NoSet(String),
    #[error(transparent)]
    Request(#[from] Failure),
}

pub struct Team {
    client: Client,
    pub name: String,
    /// It is `None` for a team that does not exist yet.
    pub grant: Option<Grant>,
    /// Its namespaces on the hub, also from earlier grants.
    hub_namespaces: BTreeSet<String>,
}

impl Team {
    pub async fn read(client: &Client, name: &str) -> Result<Self, GrantError> {
        if name.len() > MAX_NAME_CHARS
            || names::check_cluster_name(name).is_err()
            || is_reserved(name)
        {
            return Err(GrantError::Name);
        }
        let namespaces = Objects::of::<Namespace>(client);
        let own = namespaces.get(&Key::global(name)).await.step("read the team's namespace")?;
        if let Some(own) = &own {
            if json::label(own, TEAM_LABEL) != Some(name) {
                return Err(GrantError::NamespaceTaken(name.into()));
            }
            if json::is_terminating(own) {
                return Err(GrantError::Terminating(name.into()));
            }
        }
        let stored = own.as_ref().and_then(|own| json::annotation(own, GRANT_ANNOTATION));
        let mut hub_namespaces = BTreeSet::new();
        let scope = Scope::labels(format!("{TEAM_LABEL}={name}")).metadata_only();
        let keep = |namespace| _ = hub_namespaces.insert(Key::of_json(&namespace).name);
        namespaces.list(&scope, keep).await.step("list the team's namespaces")?;
        let grant = stored.and_then(|text| serde_json::from_str(text).ok());
        Ok(Self { client: client.clone(), name: name.into(), grant, hub_namespaces })
    }

    /// Changes nothing. Returns the granted namespaces whose namesakes on the hub belong to others,
    /// and from which the team therefore cannot propagate.
    pub async fn check(&self, grant: &Grant) -> Result<BTreeSet<String>, GrantError> {
        if let Some(name) = grant.namespaces.iter().find(|name| is_reserved(name)) {
            return Err(GrantError::ReservedNamespace(name.clone()));
        }
        for set in &grant.cluster_sets {
            let found = Objects::of::<ManagedClusterSet>(&self.client).get(&Key::global(set)).await;
            found.step("read the cluster set")?.ok_or_else(|| GrantError::NoSet(set.clone()))?;
        }
        self.taken_namespaces(grant).await
    }

    /// The grants of all other teams, by their names.
    pub async fn others(&self) -> Result<BTreeMap<String, Grant>, Failure> {
        let mut grants = BTreeMap::new();
        let keep = |namespace: Value| {
            let grant = json::annotation(&namespace, GRANT_ANNOTATION)
                .and_then(|text| serde_json::from_str(text).ok());
            grants.extend(grant.map(|grant| (Key::of_json(&namespace).name, grant)));
        };
        let scope = Scope::labels(TEAM_LABEL).metadata_only();
        Objects::of::<Namespace>(&self.client).list(&scope, keep).await.step("list the teams")?;
        grants.remove(&self.name);
        Ok(grants)
    }

    async fn taken_namespaces(&self, grant: &Grant) -> Result<BTreeSet<String>, GrantError> {
        let mut taken = BTreeSet::new();
        for name in grant.namespaces.difference(&self.hub_namespaces) {
            let found = Objects::of::<Namespace>(&self.client).get(&Key::global(name)).await;
            taken.extend(found.step("read a namespace of the hub")?.map(|_| name.clone()));
        }
        Ok(taken)
    }

    /// Takes the rights of every group that the grant lacks, and changes nothing else on the hub.
    pub async fn withdraw_people(&self, grant: &Grant) -> Result<(), GrantError> {
        let owner = self.write_record(grant).await?;
        self.write_people(grant, &self.hub_namespaces, &owner).await?;
        let [_, rollout] = objects::on_clusters(&self.name, grant);
        Ok(self.apply(rollout, Some(&owner)).await.map(drop)?)
    }

    pub async fn write(&self, grant: &Grant) -> Result<(), GrantError> {
        let team = &self.name;
        let taken = self.taken_namespaces(grant).await?;
        let mut current: BTreeSet<_> = grant.namespaces.difference(&taken).cloned().collect();
        current.insert(team.clone());
        let owner = self.write_record(grant).await?;
        team_admission::check_in_force(&self.client, team).await?;

        for role in objects::shared_roles() {
            self.apply(role, None).await?;
        }
        for namespace in current.iter().filter(|name| *name != team) {
            self.apply(objects::namespace(team, namespace), None).await?;
        }
        let all: BTreeSet<_> = current.union(&self.hub_namespaces).cloned().collect();
        for namespace in &all {
            for object in objects::contents(team, grant, namespace) {
                self.apply(object, None).await?;
            }
            self.unbind_other_sets(namespace, grant).await?;
        }
        for set in &grant.cluster_sets {
            self.apply(objects::set_binding(team, NAMESPACE, set), None).await?;
        }
        for object in objects::on_clusters(team, grant) {
            self.apply(object, Some(&owner)).await?;
        }
        Ok(self.write_people(grant, &all, &owner).await?)
    }

    /// Returns a reference to the team's namespace. What it owns goes when that is deleted.
    async fn write_record(&self, grant: &Grant) -> Result<Value, Failure> {
        let mut namespace = objects::namespace(&self.name, &self.name);
        namespace.body["metadata"]["annotations"] =
            json!({ GRANT_ANNOTATION: json!(grant).to_string() });
        let written = self.apply(namespace, None).await?;
        Ok(
            json!({ "apiVersion": "v1", "kind": "Namespace", "name": self.name, "uid": written["metadata"]["uid"] }),
        )
    }

    /// A namespace that has left the grant keeps what it holds, and loses its people.
    async fn write_people(
        &self,
        grant: &Grant,
        namespaces: &BTreeSet<String>,
        owner: &Value,
    ) -> Result<(), Failure> {
        let nobody = Grant::default();
        for namespace in namespaces {
            let is_granted = *namespace == self.name || grant.namespaces.contains(namespace);
            for binding in
                objects::people_in(&self.name, if is_granted { grant } else { &nobody }, namespace)
            {
                self.apply(binding, None).await?;
            }
        }
        self.apply(objects::people_in_hub(&self.name, grant), Some(owner)).await.map(drop)
    }

    async fn unbind_other_sets(&self, namespace: &str, grant: &Grant) -> Result<(), Failure> {
        let bindings = Objects::of::<ManagedClusterSetBinding>(&self.client);
        let scope = Scope { namespace: namespace.into(), ..Scope::labels(TEAM_LABEL) };
        let mut bound = Vec::new();
        bindings
            .list(&scope, |it| bound.push(Key::of_json(&it)))
            .await
            .step("list the team's cluster sets")?;
        for key in bound.iter().filter(|key| !grant.cluster_sets.contains(&key.name)) {
            bindings
                .delete(key, Value::Null)
                .await
                .step(format_args!("unbind cluster set {key}"))?;
        }
        Ok(())
    }

    async fn apply(&self, mut manifest: Manifest, owner: Option<&Value>) -> Result<Value, Failure> {
        if let Some(owner) = owner {
            manifest.body["metadata"]["ownerReferences"] = json!([owner]);
        }
        let applied =
            manifest.kind.objects(&self.client).apply(&manifest.body, FIELD_MANAGER, true).await;
        applied.step(format_args!("write {manifest}"))
    }
}

fn is_reserved(namespace: &str) -> bool {
    namespace.starts_with("kube-") || namespace.starts_with(RESERVED_PREFIX)
}
