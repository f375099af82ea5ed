//! The limits of one application. Sizes are those of its objects as compact JSON.

pub const MAX_OBJECTS: usize = 10_000;
pub const MAX_BYTES: usize = 64 << 20;
/// No API server takes a larger request.
pub const MAX_OBJECT_BYTES: usize = 3 << 20;
/// The hub works these out for each cluster, and each work lists them.
pub const MAX_VALUES: usize = 1000;
pub const MAX_SECRETS: usize = 1000;
pub const MAX_OVERRIDE_BYTES: usize = 64 << 10;
/// For a rollout's override policies, and for its dependencies.
pub const MAX_NAMES: usize = 32;
/// `apply` adds the target Namespace, and annotations and a namespace to objects. This leaves room
/// for them, so that an input within the limits is never refused later.
const ADDED_BYTES_PER_OBJECT: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OverLimit {
    #[error("the application is over the limit of {MAX_OBJECTS} objects")]
    Objects,
    #[error("the application is over the limit of {} MiB", MAX_BYTES >> 20)]
    Bytes,
    #[error("an object is over the limit of {} MiB, which no API server would take", MAX_OBJECT_BYTES >> 20)]
    ObjectBytes,
    #[error("the application is over the limit of {MAX_VALUES} different placeholders")]
    Values,
    #[error("the application is over the limit of {MAX_SECRETS} Secrets with data")]
    Secrets,
    #[error("the application is over the limit of {MAX_NAMES} override policies or dependencies")]
    Names,
}

/// What is left of the limits.
pub struct Allowance {
    objects: usize,
    bytes: usize,
}

impl Allowance {
    pub fn for_input() -> Self {
        Self { objects: MAX_OBJECTS, bytes: MAX_BYTES }
    }

    pub fn for_content() -> Self {
        Self { objects: MAX_OBJECTS + 1, bytes: MAX_CONTENT_BYTES }
    }

    pub fn take(&mut self, object_bytes: usize) -> Result<(), OverLimit> {
        if object_bytes > MAX_OBJECT_BYTES {
            return Err(OverLimit::ObjectBytes);
        }
        self.objects = self.objects.checked_sub(1).ok_or(OverLimit::Objects)?;
        self.bytes = self.bytes.checked_sub(object_bytes).ok_or(OverLimit::Bytes)?;
        Ok(())
    }
}

pub(crate) const MAX_CONTENT_BYTES: usize = MAX_BYTES + MAX_OBJECTS * ADDED_BYTES_PER_OBJECT;
