//! Which templates a change concerns.

use kube::{ResourceExt, api::ObjectMeta};
use towline_api::{
    binding::{ResourceBinding, SCHEDULED},
    overrides::OverridePolicy,
    propagation::{PropagationPolicy, REBALANCE_ANNOTATION, ResourceSelector},
    room::WANTED_ANNOTATION,
};
use towline_control::Key;
use towline_schedule::propagation::overrides;

use super::{
    Propagator, SURVEY,
    id::{GroupKind, TemplateId},
    images, marks,
    members::News,
    templates::Templates,
};

fn wake_selected(templates: &Templates, policy: &Key, selectors: &[ResourceSelector]) {
    let is_in_scope = |key: &Key| ["", &key.namespace].contains(&&*policy.namespace);
    for selector in selectors {
        let kind = GroupKind::new(&selector.api_version, &selector.kind);
        templates.wake(Some(&kind), |key| {
            is_in_scope(key) && ["", &key.name].contains(&&*selector.name)
        });
    }
}

fn outline(metadata: &ObjectMeta) -> (Option<String>, Option<i64>, bool) {
    (metadata.uid.clone(), metadata.generation, metadata.deletion_timestamp.is_some())
}

impl Propagator<'_> {
    pub(super) fn listen(&self) {
        let (templates, surveys) = (self.templates.clone(), self.surveys.clone());
        self.policies.on_change(move |key, old, new| {
            let outline = |policy: &PropagationPolicy| {
                (outline(&policy.metadata), policy.annotations().get(REBALANCE_ANNOTATION).cloned())
            };
            if old.map(outline) != new.map(outline) {
                old.into_iter().chain(new).for_each(|policy| {
                    wake_selected(&templates, key, &policy.spec.resource_selectors)
                });
            }
            surveys.add(SURVEY);
        });

        let (templates, policies) =
            (self.templates.clone(), self.policies.both().map(Clone::clone));
        let surveys = self.surveys.clone();
        self.overrides.on_change(move |key, old, new| {
            surveys.add(SURVEY);
            let outline = |policy: &OverridePolicy| {
                (outline(&policy.metadata), overrides::is_for_all_images(policy))
            };
            for policy in
                old.into_iter().chain(new).filter(|_| old.map(outline) != new.map(outline))
            {
                match &*policy.spec.resource_selectors {
                    [] => templates.wake(None, |template| {
                        ["", &template.namespace].contains(&&*key.namespace)
                    }),
                    selectors => wake_selected(&templates, key, selectors),
                }
            }
            let waiting = policies.iter().flat_map(|cache| cache.in_namespace(&key.namespace));
            for (key, policy) in
                waiting.filter(|(_, policy)| policy.spec.dependent_overrides.contains(&key.name))
            {
                wake_selected(&templates, &key, &policy.spec.resource_selectors);
            }
        });

        let (queue, surveys, templates) =
            (self.queue.clone(), self.surveys.clone(), self.templates.clone());
        self.bindings.on_change(move |key, old, new| {
            let outline = |binding: &ResourceBinding| {
                (
                    ObjectMeta { resource_version: None, ..binding.metadata.clone() },
                    binding.status.is_some(),
                )
            };
            if old.map(outline) == new.map(outline) {
                return;
            }
            if images::remembered(old) != images::remembered(new) {
                surveys.add(SURVEY);
            }
            for binding in old.into_iter().chain(new) {
                for id in marks::dependencies(key, binding)
                    .into_iter()
                    .chain([TemplateId::of_binding(key, binding)])
                {
                    if new.is_none() || templates.standing(&id.kind).is_none() {
                        surveys.add(SURVEY);
                    }
                    queue.add(id);
                }
            }
        });

        let queue = self.queue.clone();
        self.works.0.cache.on_change(move |_, old, new| {
            old.into_iter()
                .chain(new)
                .filter_map(|work| work.note.template.clone())
                .for_each(|id| queue.add(id));
        });

        let (queue, surveys, members, bindings) = (
            self.queue.clone(),
            self.surveys.clone(),
            self.members.clone(),
            self.bindings.both().map(Clone::clone),
        );
        self.fleet.clusters().on_change(move |cluster, old, new| {
            let [was_asked, is_asked] = [old, new].map(|cluster| {
                cluster.map(|cluster| cluster.annotations().contains_key(WANTED_ANNOTATION))
            });
            if was_asked != is_asked {
                surveys.add(SURVEY);
            }
            let news = members.note(&cluster.name, new);
            let is_stuck = |binding: &ResourceBinding| {
                binding.status.as_ref().is_none_or(|status| {
                    !status.conditions.is_true(SCHEDULED)
                        || status.conditions.get(super::status::EVICTION_HELD).is_some()
                })
            };
            for cache in bindings.iter().filter(|_| news != News::None) {
                cache.each(|key, binding| {
                    if news == News::Facts
                        || (binding.spec.placement.is_some() && is_stuck(binding))
                    {
                        queue.add(TemplateId::of_binding(key, binding));
                    }
                });
            }
        });
    }
}
