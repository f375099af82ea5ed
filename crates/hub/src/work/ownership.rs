//! Creating a work whose name may be taken. The hub changes only the works that bear its marks.

use serde_json::Value;
use towline_connect::RequestError;
use towline_control::{Key, Objects, Scope};

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error(
        "a work of that name exists and lacks the label {0}; delete it, or give it that label to have it overwritten"
    )]
    NameTaken(String),
    #[error("the work is over the size limit of the hub's API server")]
    TooLarge,
    #[error(transparent)]
    Request(RequestError),
}

impl From<RequestError> for WriteError {
    fn from(error: RequestError) -> Self {
        if error.is_too_large() { Self::TooLarge } else { Self::Request(error) }
    }
}

impl From<WriteError> for RequestError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Request(error) => error,
            other => Self::Other(other.to_string()),
        }
    }
}

impl WriteError {
    /// Whether it will recur until a person changes something.
    pub(crate) fn is_lasting(&self) -> bool {
        match self {
            Self::NameTaken(_) | Self::TooLarge => true,
            Self::Request(error) => error.code() == Some(422),
        }
    }
}

pub(crate) enum Creation {
    Created(Value),
    /// The work that has the name, with its metadata only.
    Exists(Value),
}

pub(crate) async fn create(works: &Objects, work: &Value) -> Result<Creation, RequestError> {
    let conflict = match works.create(work).await {
        Err(error) if error.is_conflict() => error,
        created => return created.map(Creation::Created),
    };
    // The metadata can be read even where the manifests cannot.
    let scope = Scope::named(&Key::of_json(work)).metadata_only();
    let mut existing = None;
    works.list(&scope, |found| existing = Some(found)).await?;
    existing.map(Creation::Exists).ok_or(conflict)
}
