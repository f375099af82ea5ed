//! The annotation that says what is wrong with an object whose kind has no status.

use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use towline_api::{abridge, propagation::PROBLEM_ANNOTATION};
use towline_control::{Cache, Failure, Step};

const MAX_CHARS: usize = 1024;

pub(crate) async fn annotate<K>(
    cache: &Cache<K>,
    object: &K,
    problems: &[String],
) -> Result<(), Failure>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Send + Sync + 'static,
{
    let problem = (!problems.is_empty()).then(|| abridge(&problems.join("; "), MAX_CHARS));
    if object.annotations().get(PROBLEM_ANNOTATION) == problem.as_ref() {
        return Ok(());
    }
    let patch = json!({ "metadata": { "annotations": { PROBLEM_ANNOTATION: problem } } });
    cache.patch(object, patch).await.map(drop).step("note its problems")
}
