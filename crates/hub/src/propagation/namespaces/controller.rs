use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use towline_control::{
    Controller, Failure, Indexed, Key, Next, ObjectRef, Objects, Outcome, Scope, Step, Unfinished,
    Watches,
};
use towline_schedule::propagation::{Member, find};

use super::plan::{self, Action};
use crate::{
    fleet::Fleet,
    propagation::{caches::Caches, work::Work},
    work::{
        names::{self, NAMESPACE_LABEL, NAMESPACE_WORK_PREFIX},
        writer::{WorkMeta, WorkWriter},
    },
};

/// A cluster's acceptance is no event to this controller.
const WHILE_UNACCEPTED: Duration = Duration::from_secs(10);

pub(crate) struct NamespaceController<'a> {
    caches: &'a Caches,
    namespace_works: WorkWriter<WorkMeta>,
    /// The templates' works, by the work that makes their namespace.
    users: Indexed<Option<Key>, Work>,
}

impl Controller for NamespaceController<'_> {
    /// The place of a namespace's work.
    type Key = Key;
    const NAME: &'static str = "namespaces";

    fn watches(&self) -> Watches<Key> {
        let watches = self.caches.read_by(Watches::new());
        let watches = watches.map(&self.namespace_works.cache, |key, _| [key.clone()]);
        watches.on_each_and_change(&self.users.cache, |queue, key, old, new| {
            let [old, new] = [old, new].map(|work| namespace_work_of(key, work?));
            if old != new {
                queue.add_all(old.into_iter().chain(new));
            }
        })
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let members = self.caches.members.all();
        let name = key.name.strip_prefix(NAMESPACE_WORK_PREFIX);
        let Some((member, name)) = find(&members, &key.namespace).zip(name) else {
            return Ok(Next::Idle);
        };
        // `grant` makes a team's namespaces, and no others.
        if self.caches.teams.namespaces.get(&Key::global(name)).is_some() {
            return Ok(Next::Idle);
        }
        let stored = self.namespace_works.cache.get(key);
        match (plan::action(member, self.users.has(&Some(key.clone())), stored.is_some()), stored) {
            (Action::Create, _) => self.create(key, name, member).await?,
            (Action::Delete, Some(stored)) => self.namespace_works.delete(key, &stored).await?,
            (Action::WaitForAcceptance, _) => {
                let waiting =
                    Unfinished::waiting("ClusterNotAccepted", "the cluster is not accepted");
                return Err(waiting.recheck_after(WHILE_UNACCEPTED));
            }
            _ => {}
        }
        Ok(Next::Idle)
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        let name = key.name.strip_prefix(NAMESPACE_WORK_PREFIX)?;
        Some(self.hub_namespaces().object_ref(&Key::global(name)))
    }
}

impl<'a> NamespaceController<'a> {
    pub(in crate::propagation) fn new(fleet: &Fleet, caches: &'a Caches) -> Self {
        let scope = Scope::labels(NAMESPACE_LABEL).metadata_only();
        Self {
            namespace_works: WorkWriter::watch(fleet, scope, |work| WorkMeta::read(&work)),
            users: Indexed::new(caches.works.cache.clone(), namespace_work_of),
            caches,
        }
    }

    async fn create(&self, key: &Key, name: &str, member: &Member) -> Result<(), Failure> {
        let stored = self.hub_namespaces().get(&Key::global(name)).await;
        let stored = stored.step(format_args!("read namespace {name}"))?;
        let overrides = self.caches.overrides.global.values();
        let unreadable = self.caches.unreadable_overrides(&overrides);
        let overrides: Vec<_> = overrides.iter().map(Arc::as_ref).collect();
        // A change of an override is no event to this controller, so a mistake in one is retried.
        let spec =
            plan::work(name, stored, member, &overrides, &unreadable).map_err(|problem| {
                Failure::new(&format!("make namespace {name} on {}", member.name), problem)
            })?;
        let labels = [(NAMESPACE_LABEL.into(), name.into())].into();
        self.namespace_works.create_if_absent(key, labels, spec).await
    }

    fn hub_namespaces(&self) -> Objects {
        Objects::of::<Namespace>(&self.caches.client)
    }
}

fn namespace_work_of(key: &Key, work: &Work) -> Option<Key> {
    let namespace = &work.note.template.as_ref()?.namespace;
    let is_needed = !["", "default"].contains(&&**namespace) && !work.meta.is_terminating;
    is_needed.then(|| Key::new(&key.namespace, &names::of_namespace(namespace)))
}
