//! What pages read from the hub and from clusters, besides the watches. All of it is read with the
//! user's own rights.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use kube::{Client, ResourceExt};
use tokio::sync::Mutex;
use towline_api::{placement::Placement, replica_set::ManifestWorkReplicaSet, work::ManifestWork};
use towline_application::{download::Downloads, object::ObjectId};
use towline_connect::{RequestError, StreamingLink};
use towline_control::{Key, Objects, Step, discovery};
use towline_hub::{Account, Explanation, Propagation, Proposal};

use super::{
    log_tail::LogTails,
    lookups::{Arrivals, Lookup, Lookups, Refusal},
};
use crate::{
    member::{
        pods::{PodEvent, PodStatus, events_of, pods_of},
        workloads::Subject,
    },
    overview::{Propagated, ReportedWork},
    revisions::{self, ObjectChange, Summary},
    work_objects::WorkObjects,
};

/// An explanation lists the whole fleet, and a pod is read over its cluster's link.
const REFRESH: Duration = Duration::from_secs(10);
/// For what changes only along with something that is watched.
const RARE_REFRESH: Duration = Duration::from_secs(600);

pub(super) struct Readings {
    hub: Client,
    pub(super) arrivals: Arrivals,
    /// It is unset if the dashboard was given no way to stream.
    pub(super) logs: Option<LogTails>,
    /// The Bundles of the work that was shown last.
    downloads: Arc<Mutex<Downloads>>,
    placements: Lookups<Explanation>,
    propagation: Lookups<Explained>,
    histories: Lookups<Vec<Summary>>,
    waves: Lookups<BTreeMap<i64, Vec<ObjectId>>>,
    differences: Lookups<Vec<ObjectChange>>,
    works: Lookups<WorkObjects>,
    subjects: Lookups<Arc<Subject>>,
    pods: Lookups<Vec<PodStatus>>,
    events: Lookups<Vec<PodEvent>>,
}

pub(super) enum Explained {
    Template(Propagation),
    Resource(Account),
}

type Rollout = Arc<ManifestWorkReplicaSet>;

impl Readings {
    pub(super) fn new(hub: &Client, link: Option<StreamingLink>) -> Self {
        let arrivals = Arrivals::default();
        Self {
            hub: hub.clone(),
            logs: link.map(|link| LogTails::new(hub, link, &arrivals)),
            downloads: Arc::default(),
            placements: Lookups::new(REFRESH, &arrivals),
            propagation: Lookups::new(REFRESH, &arrivals),
            histories: Lookups::new(RARE_REFRESH, &arrivals),
            waves: Lookups::new(RARE_REFRESH, &arrivals),
            differences: Lookups::new(RARE_REFRESH, &arrivals),
            works: Lookups::new(REFRESH, &arrivals),
            subjects: Lookups::new(RARE_REFRESH, &arrivals),
            pods: Lookups::new(REFRESH, &arrivals),
            events: Lookups::new(REFRESH, &arrivals),
            arrivals,
        }
    }

    pub(super) async fn placement(&self, placement: Arc<Placement>) -> Lookup<Explanation> {
        let hub = self.hub.clone();
        let name = Key::of(&*placement);
        let version = placement.resource_version();
        let read =
            async move { Ok(towline_hub::explain(&hub, &placement, &Proposal::default()).await?) };
        self.placements.get(name, version, read).await
    }

    pub(super) async fn explanation(&self, object: &Propagated) -> Lookup<Explained> {
        let hub = self.hub.clone();
        let (kind, key) = object.subject.clone();
        let read = async move {
            let title = format!("{} {key}", kind.kind);
            let (group, version) = kind.group_and_version();
            let served = discovery::kinds(&hub, group, version).await.step("look up its kind")?;
            let served = served.iter().find(|served| served.kind == kind.kind);
            let objects = served.ok_or(format!("the hub has no kind {kind}"))?.objects(&hub);
            let object = objects.get(&key).await.step(format!("read {title}"))?;
            let object = object.ok_or(format!("there is no {title}"))?;
            Ok(match towline_hub::explain_resource(&hub, &object).await? {
                Some(account) => Explained::Resource(account),
                None => Explained::Template(towline_hub::explain_template(&hub, &object).await?),
            })
        };
        self.propagation.get(&object.subject, object, read).await
    }

    /// The newest comes first. `present` is the number of the present one.
    pub(super) async fn history(
        &self,
        rollout: &Rollout,
        present: Option<u64>,
    ) -> Lookup<Vec<Summary>> {
        let hub = self.hub.clone();
        let owner = rollout.clone();
        let read = async move {
            let mut history = revisions::summaries(&hub, &owner).await?;
            history.reverse();
            Ok(history)
        };
        self.histories.get(rollout.uid(), present, read).await
    }

    pub(super) async fn waves(&self, rollout: &Rollout) -> Lookup<BTreeMap<i64, Vec<ObjectId>>> {
        let hub = self.hub.clone();
        let owner = rollout.clone();
        let read = async move {
            let namespace = Key::of(&*owner).namespace;
            let template = &owner.spec.manifest_work_template;
            Ok(revisions::waves(&revisions::manifests(&hub, &namespace, template).await?))
        };
        self.waves.get(rollout.uid(), rollout.metadata.generation, read).await
    }

    pub(super) async fn difference(
        &self,
        rollout: &Rollout,
        numbers: [u64; 2],
        present: Option<u64>,
    ) -> Lookup<Vec<ObjectChange>> {
        let hub = self.hub.clone();
        let owner = rollout.clone();
        let read = async move {
            let namespace = Key::of(&*owner).namespace;
            let all = revisions::list(&hub, &owner).await?;
            let [from, to] = numbers.map(|wanted| {
                let found = all.iter().find(|(number, _)| *number == wanted);
                found.map(|(_, it)| &it.spec.template).ok_or(format!("it has no revision {wanted}. Ten are kept, and one that comes back gets a new number."))
            });
            let [from, to] = [from?, to?];
            let before = revisions::manifests(&hub, &namespace, from).await?;
            let after = revisions::manifests(&hub, &namespace, to).await?;
            Ok(revisions::changes([(from, &before), (to, &after)]))
        };
        self.differences.get((rollout.uid(), numbers), present, read).await
    }

    pub(super) async fn work(&self, cluster: &str, work: &ReportedWork) -> Lookup<WorkObjects> {
        let hub = self.hub.clone();
        let downloads = self.downloads.clone();
        let key = Key::new(cluster, &work.name);
        let name = key.clone();
        let read = async move {
            let works = Objects::of::<ManifestWork>(&hub);
            let work = works.get_partial(&key).await.step("read the work")?;
            let work = work.ok_or("the work has been deleted")?;
            Ok(WorkObjects::read(&hub, &mut *downloads.lock().await, &work).await)
        };
        self.works.get(name, work, read).await
    }

    /// It is kept apart from the pods, so that an application's Bundles are not read again with them.
    pub(super) async fn subject(&self, rollout: &Rollout) -> Lookup<Arc<Subject>> {
        let hub = self.hub.clone();
        let key = Key::of(&**rollout);
        let read = async move { Ok(Arc::new(Subject::of_rollout(&hub, &key).await?)) };
        self.subjects.get(rollout.uid(), rollout.metadata.generation, read).await
    }

    /// A change of `version` has them read again.
    pub(super) async fn pods(
        &self,
        cluster: &str,
        subject: Arc<Subject>,
        version: impl Debug,
    ) -> Lookup<Vec<PodStatus>> {
        let hub = self.hub.clone();
        let name = format!("{cluster} {subject:?}");
        let cluster = cluster.to_owned();
        let read =
            async move { advised(&hub, &cluster, pods_of(&hub, &subject, &cluster).await).await };
        self.pods.get(name, version, read).await
    }

    pub(super) async fn events(&self, cluster: &str, pod: &Key) -> Lookup<Vec<PodEvent>> {
        let hub = self.hub.clone();
        let name = (cluster, pod);
        let cluster = cluster.to_owned();
        let pod = pod.clone();
        let read =
            async move { advised(&hub, &cluster, events_of(&hub, &cluster, &pod).await).await };
        self.events.get(name, (), read).await
    }
}

async fn advised<T>(
    hub: &Client,
    cluster: &str,
    outcome: Result<T, RequestError>,
) -> Result<T, Refusal> {
    match outcome {
        Ok(value) => Ok(value),
        Err(error) => Err(Refusal::by_gate(hub, cluster, &error).await),
    }
}
