//! Tells of the images that override policies leave out. Each binding remembers its own, and a
//! policy's annotation sums up those of its bindings.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    abridge, binding::ResourceBinding, overrides::ALL_IMAGES_ANNOTATION,
    propagation::PROBLEM_ANNOTATION,
};
use towline_control::{Failure, Key, Step};
use towline_schedule::propagation::overrides;

use super::{Propagator, copies::Copy, draft::Draft, id::TemplateId, marks::Memory};

const MAX_NAMED: usize = 5;
const MAX_IMAGE_CHARS: usize = 200;
const MAX_PROBLEM_CHARS: usize = 2048;

/// Images, by the key of the policy that leaves them out.
pub(super) type LeftOut = BTreeMap<String, BTreeSet<String>>;

pub(super) fn left_out(draft: &Draft<'_>, copies: &[Copy<'_>]) -> LeftOut {
    let members: Vec<_> = copies.iter().filter_map(|copy| copy.member).collect();
    let mut all = LeftOut::new();
    for policy in &draft.scene.overrides {
        let images = overrides::images_left_out(&draft.scene.contents, policy, &members);
        if !images.is_empty() {
            let images = images.into_iter().map(|image| abridge(image, MAX_IMAGE_CHARS));
            all.insert(Key::of(*policy).to_string(), images.take(MAX_NAMED + 1).collect());
        }
    }
    all
}

/// One sentence for each policy that leaves out some of the template's images.
pub(super) fn notes(draft: &Draft<'_>, copies: &[Copy<'_>]) -> Vec<String> {
    let all = left_out(draft, copies);
    let policies = draft.scene.overrides.iter();
    policies
        .filter_map(|policy| {
            let images = all.get(&Key::of(*policy).to_string())?;
            Some(format!("{} {}.", overrides::title(policy), describe(images)))
        })
        .collect()
}

pub(super) fn remembered(binding: Option<&ResourceBinding>) -> LeftOut {
    binding.map(|binding| Memory::of(binding).images_left_out).unwrap_or_default()
}

fn describe(images: &BTreeSet<String>) -> String {
    let named: Vec<_> = images.iter().take(MAX_NAMED).map(String::as_str).collect();
    let more = if images.len() > MAX_NAMED { " and more" } else { "" };
    format!(
        "leaves out {}{more}; give it the annotation {ALL_IMAGES_ANNOTATION}=true to change every container's image",
        named.join(", ")
    )
}

impl Propagator<'_> {
    pub(super) async fn mark_override_policies(&self) -> Result<(), Failure> {
        let mut all = LeftOut::new();
        self.bindings.each(|key, binding| {
            for (policy, images) in remembered(Some(binding)) {
                // A binding has no say on another namespace's policy.
                if policy.split_once('/').is_none_or(|(namespace, _)| namespace == key.namespace) {
                    let id = TemplateId::of_binding(key, binding);
                    let images = images.iter().map(|image| format!("{image} of {id}"));
                    all.entry(policy).or_default().extend(images);
                }
            }
        });
        let mut outcome = Ok(());
        for policy in self.overrides.both().into_iter().flat_map(|cache| cache.values()) {
            let key = Key::of(&*policy);
            let problem = all
                .get(&key.to_string())
                .map(|images| abridge(&format!("it {}", describe(images)), MAX_PROBLEM_CHARS));
            if policy.annotations().get(PROBLEM_ANNOTATION) != problem.as_ref() {
                let patch =
                    json!({ "metadata": { "annotations": { PROBLEM_ANNOTATION: problem } } });
                let written = self.overrides.of(&key).patch(&policy, patch).await;
                outcome =
                    outcome.and(written.map(drop).step(format_args!("mark override policy {key}")));
            }
        }
        outcome
    }
}
