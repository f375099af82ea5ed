//! Tells of the images that override policies leave out. Each binding remembers its own, and a
//! policy's annotation sums up those of its bindings.

use std::collections::BTreeSet;

use towline_api::{abridge, overrides::ALL_IMAGES_ANNOTATION, words::some_of};
use towline_control::Key;
use towline_schedule::propagation::{find, overrides};

use super::{memory::ImagesByPolicy, snapshot::Snapshot, targets::ClusterTarget};

const MAX_NAMED: usize = 5;
const MAX_IMAGE_CHARS: usize = 200;

pub(super) fn left_out(snapshot: &Snapshot<'_>, targets: &[ClusterTarget]) -> ImagesByPolicy {
    let members: Vec<_> =
        targets.iter().filter_map(|it| find(snapshot.members, &it.cluster)).collect();
    let mut all = ImagesByPolicy::new();
    for policy in &snapshot.overrides {
        let images = overrides::images_left_out(&snapshot.contents, policy, &members);
        if !images.is_empty() {
            let images = images.into_iter().map(|image| abridge(image, MAX_IMAGE_CHARS));
            all.insert(Key::of(*policy).to_string(), images.take(MAX_NAMED + 1).collect());
        }
    }
    all
}

/// The words that follow the policy's name.
pub(super) fn describe(images: &BTreeSet<String>) -> String {
    format!(
        "leaves out {}; give it the annotation {ALL_IMAGES_ANNOTATION}=true to change every container's image, or =false if this is intended",
        some_of(&Vec::from_iter(images), MAX_NAMED)
    )
}
