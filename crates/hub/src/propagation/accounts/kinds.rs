//! Finds the account for an object's kind, and has those of the kinds that don't scale.

use std::collections::BTreeSet;

use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_api::{
    autoscaling::FederatedHPA,
    binding::{ResourceBinding, SCHEDULED},
    cluster::ManagedCluster,
    cron_autoscaling::CronFederatedHPA,
    interpreter::{Operation, ResourceInterpreterCustomization},
    multi_cluster_service::MultiClusterService,
    query::ClusterQuery,
    quota::FederatedResourceQuota,
    rebalancer::{RebalanceResult, WorkloadRebalancer},
    taint_policy::{AddedTaint, ClusterTaintPolicy, Effect},
};
use towline_control::{Failure, Key, Kind, Objects, Step, discovery};

use super::{
    account::{Account, shares},
    policies, scaling,
};
use crate::{
    Proposal, interpreters,
    propagation::{
        explain::read_works,
        id::{GroupKind, TemplateId},
        limits::QUOTA_EXCEEDED,
        listing::{Listing, read_optional, read_queries},
        service_policy::service_id,
        services, side_works,
        status::MOVING,
        taints::plan::{self as taints, Verdict},
        usage::Scheduled,
    },
};

const MAX_NAMED_FAILURES: usize = 50;

/// Returns `None` for an object of any other kind.
pub async fn explain_resource(client: &Client, object: &Value) -> Result<Option<Account>, Failure> {
    Ok(Some(if let Some(it) = read::<ResourceInterpreterCustomization>(object)? {
        customization(client, &it).await?
    } else if let Some(it) = read::<ClusterTaintPolicy>(object)? {
        taint_policy(client, &it).await?
    } else if let Some(it) = read::<WorkloadRebalancer>(object)? {
        rebalancer(&it, &listing(client, &it).await?)
    } else if let Some(it) = read::<FederatedHPA>(object)? {
        scaling::autoscaler(client, &it, &listing(client, &it).await?).await?
    } else if let Some(it) = read::<CronFederatedHPA>(object)? {
        scaling::cron(&it)
    } else if let Some(it) = read::<FederatedResourceQuota>(object)? {
        quota(&it, &listing(client, &it).await?)
    } else if let Some(it) = read::<MultiClusterService>(object)? {
        service(client, &it, &listing(client, &it).await?).await?
    } else if let Some(it) = read::<ClusterQuery>(object)? {
        query(&it)
    } else {
        return policies::explain(client, object).await;
    }))
}

fn read<K: Resource<DynamicType = ()> + DeserializeOwned>(
    object: &Value,
) -> Result<Option<K>, Failure> {
    let read = Kind::of::<K>().is_that_of(object).then(|| towline_control::typed(object.clone()));
    read.transpose().map_err(|why| Failure::new("read it", why))
}

async fn listing(client: &Client, object: &impl Resource) -> Result<Listing, Failure> {
    let namespace = object.meta().namespace.as_deref().unwrap_or_default();
    Listing::read(client, &Proposal::default(), Some(namespace)).await
}

async fn customization(
    client: &Client,
    object: &ResourceInterpreterCustomization,
) -> Result<Account, Failure> {
    let all: Vec<_> = read_optional(client, &Proposal::default(), "").await?;
    let summary = format!("It has scripts for {}.", object.spec.target);
    let mut account = Account::new(summary, &["operation", "function", "runs"]);
    account.add_problems(interpreters::problems(object, &all));
    let target = &object.spec.target;
    let (group, version) = target.group_and_version();
    let served = discovery::kinds(client, group, version).await.step("look up its kind")?;
    if served.iter().all(|served| served.kind != target.kind) {
        account.notes.push(format!(
            "The hub serves no kind {target}, so only health scripts in rollouts can use it."
        ));
    }
    for operation in Operation::ALL {
        if object.spec.customizations.script(operation).is_some() {
            let place = if Operation::ON_CLUSTER.contains(&operation) {
                "on each cluster"
            } else {
                "on the hub"
            };
            account.rows.push(vec![
                operation.to_string(),
                operation.function().into(),
                place.into(),
            ]);
        }
    }
    let bindings: Vec<ResourceBinding> = read_optional(client, &Proposal::default(), "").await?;
    let its_name = format!("ResourceInterpreterCustomization {} ", object.name_any());
    let failures = bindings.iter().filter_map(|binding| {
        let mut conditions = binding.status.as_ref()?.conditions.iter();
        let failure = conditions.find(|condition| condition.message.contains(&its_name))?;
        Some(format!("{}: {}", TemplateId::of_binding(&Key::of(binding), binding), failure.message))
    });
    let failures = Vec::from_iter(failures);
    let further = failures.len().checked_sub(MAX_NAMED_FAILURES).filter(|count| *count > 0);
    account.notes.extend(failures.into_iter().take(MAX_NAMED_FAILURES));
    account.notes.extend(further.map(|count| format!("{count} more object(s) fail.")));
    Ok(account)
}

async fn taint_policy(client: &Client, policy: &ClusterTaintPolicy) -> Result<Account, Failure> {
    let clusters: Vec<ManagedCluster> = read_optional(client, &Proposal::default(), "").await?;
    let mut account = Account::new(String::new(), &["cluster", "taints", "reason"]);
    account.add_problems(taints::problems(policy));
    let tests = policy.spec.add_on_conditions.iter().chain(&policy.spec.remove_on_conditions);
    for type_ in BTreeSet::from_iter(tests.map(|test| &test.condition_type)) {
        if clusters.iter().all(|it| it.conditions().get(taints::stored_type(type_)).is_none()) {
            account.notes.push(format!("No cluster has the condition {type_}."));
        }
    }
    let mut tainted = 0;
    for cluster in &clusters {
        let mut added = AddedTaint::all_on(cluster);
        added.retain(|added| {
            policy.spec.taints.iter().any(|it| it.key == added.key && it.effect == added.effect)
        });
        let lacks_eviction = policy.spec.taints.iter().any(|it| it.effect == Effect::NoExecute)
            && added.iter().all(|it| it.effect != Effect::NoExecute);
        let reason = match taints::verdict(policy, cluster) {
            Verdict::NotTargeted => "outside targetClusters",
            Verdict::Add if lacks_eviction => {
                "addOnConditions hold, but nothing evicts: it may only be cut off with many others, or a newer policy removes the taint"
            }
            Verdict::Add => "addOnConditions hold",
            Verdict::Remove => "removeOnConditions hold",
            Verdict::Keep => "neither list of conditions holds, so nothing changes",
        };
        tainted += usize::from(!added.is_empty());
        let taints: Vec<_> = added.iter().map(|it| format!("{}:{:?}", it.key, it.effect)).collect();
        account.rows.push(vec![cluster.name_any(), taints.join(","), reason.into()]);
    }
    account.notes[0] = format!("Its taints are on {tainted} of {} cluster(s).", clusters.len());
    Ok(account)
}

fn query(query: &ClusterQuery) -> Account {
    let spec = &query.spec;
    let question = match (&spec.metrics, &spec.service) {
        (Some(it), _) => format!(
            "FederatedHPA {}/{} asks for metrics.",
            it.autoscaler.namespace, it.autoscaler.name
        ),
        (_, Some(it)) => {
            format!("MultiClusterService {}/{} asks for endpoints.", it.namespace, it.name)
        }
        _ => format!(
            "The scheduler asks about {} kind(s), and about room for {} sort(s) of pod.",
            spec.kinds.len(),
            spec.requirements.len()
        ),
    };
    let mut account = Account::new(question, &[]);
    let status = query.status.clone().unwrap_or_default();
    account.notes.push(match status.time.and_then(|time| time.timestamp()) {
        Some(time) if status.observed_generation == query.metadata.generation => {
            format!("The agent last answered at {time}.")
        }
        _ => "The agent has not answered that yet.".into(),
    });
    account.add_problems(Vec::from_iter(Some(status.error).filter(|error| !error.is_empty())));
    account
}

fn rebalancer(rebalancer: &WorkloadRebalancer, listing: &Listing) -> Account {
    let status = rebalancer.status.clone().unwrap_or_default();
    let summary = match status.finish_time.and_then(|time| time.timestamp()) {
        Some(time) => format!("It finished at {time}."),
        None => "It has not finished.".into(),
    };
    let mut account = Account::new(summary, &["workload", "result", "clusters", "reason"]);
    for entry in &status.observed_workloads {
        let workload = &entry.workload;
        let kind = GroupKind::new(&workload.api_version, &workload.kind);
        let id = TemplateId::new(&kind, &Key::new(&workload.namespace, &workload.name));
        let binding = listing.bindings.get(&id);
        let reason = match entry.result {
            Some(RebalanceResult::Failed) => {
                "It had no binding. Check its kind, namespace and name.".into()
            }
            Some(RebalanceResult::Successful) => binding.map(progress).unwrap_or_default(),
            None => "The hub cannot mark its binding, and tries again.".into(),
        };
        let result = entry.result.map(|result| format!("{result:?}")).unwrap_or_default();
        account.rows.push(vec![
            id.to_string(),
            result,
            binding.map(shares).unwrap_or_default(),
            reason,
        ]);
    }
    account
}

/// The message of a move that is under way, or else of its scheduling.
fn progress(binding: &ResourceBinding) -> String {
    let conditions = binding.status.as_ref().map(|status| &status.conditions);
    let found = conditions.and_then(|all| all.get(MOVING).or(all.get(SCHEDULED)));
    found.map(|condition| condition.message.clone()).unwrap_or_default()
}

fn quota(quota: &FederatedResourceQuota, listing: &Listing) -> Account {
    let status = quota.status.clone().unwrap_or_default();
    let used = |(key, limit): (&String, _)| match status.overall_used.get(key) {
        Some(used) => format!("{used} of {limit} {key}"),
        None => format!("at most {limit} {key} (no use is reported)"),
    };
    let used: Vec<_> = quota.spec.overall.iter().map(used).collect();
    let mut account = Account::new(
        format!("Its namespace uses {}.", used.join(", ")),
        &["workload", "scheduled", "reason"],
    );
    account.add_conditions(&status.conditions);
    for cluster in &status.aggregated_status {
        let name = &cluster.cluster_name;
        let each = cluster
            .used
            .iter()
            .filter_map(|(key, used)| Some(format!("{used} of {} {key}", cluster.hard.get(key)?)));
        account.notes.push(format!("{name} uses {}.", Vec::from_iter(each).join(", ")));
    }
    for (id, binding) in listing.bindings.iter().filter(|(id, _)| !id.namespace.is_empty()) {
        let total = Scheduled::of(binding).total();
        let amounts = quota.spec.overall.keys().filter_map(|key| Some((key, total.amount(key)?)));
        let amounts: Vec<_> = amounts
            .filter(|(_, it)| it.millis() > 0)
            .map(|(key, it)| format!("{key}={it}"))
            .collect();
        let scheduled = binding.status.as_ref().and_then(|status| status.conditions.get(SCHEDULED));
        let refusal =
            scheduled.filter(|it| it.reason == QUOTA_EXCEEDED).map(|it| it.message.clone());
        if !amounts.is_empty() || refusal.is_some() {
            account.rows.push(vec![id.to_string(), amounts.join(","), refusal.unwrap_or_default()]);
        }
    }
    account
}

async fn service(
    client: &Client,
    object: &MultiClusterService,
    listing: &Listing,
) -> Result<Account, Failure> {
    let key = Key::of(object);
    if !object.spec.is_cross_cluster() {
        return Ok(Account::new(
            "Its type is LoadBalancer, which Towline leaves to another controller.".into(),
            &[],
        ));
    }
    let summary = format!("It shares the endpoints of Service {key}.");
    let mut account = Account::new(summary, &["cluster", "role", "endpoints", "reason"]);
    account.add_conditions(&object.status.clone().unwrap_or_default().conditions);
    let stored =
        Objects::new(client, "", "v1", "services").get(&key).await.step("read its Service")?;
    let slices = read_works(client, &side_works::owner_id::<MultiClusterService>(&key)).await?;
    let snapshot = services::plan::Snapshot {
        slice_works: &slices,
        service: &stored.unwrap_or_default(),
        service_works: &read_works(client, &service_id(&key)).await?,
        queries: &read_queries(client, &services::plan::query_name(&key)).await?,
        members: &listing.members,
        object,
    };
    let provided = snapshot.provided();
    for (cluster, work) in snapshot.service_works {
        let roles = [
            ("provider", object.spec.has_provider(cluster)),
            ("consumer", object.spec.has_consumer(cluster)),
        ];
        let roles: Vec<_> =
            roles.into_iter().filter(|(_, has_it)| *has_it).map(|(role, _)| role).collect();
        let own = provided.get(cluster);
        let trouble = side_works::trouble(Some(work))
            .or_else(|| own?.trouble.clone())
            .or_else(|| side_works::trouble(Some(slices.get(cluster)?)));
        let endpoints = own.map(|own| own.slices.endpoints.to_string()).unwrap_or_default();
        account.rows.push(vec![
            cluster.clone(),
            roles.join(","),
            endpoints,
            trouble.unwrap_or_default(),
        ]);
    }
    Ok(account)
}
