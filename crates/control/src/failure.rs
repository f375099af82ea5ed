use towline_connect::RequestError;

/// A request that failed, and the step that needed it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub struct Failure {
    pub step: String,
    pub cause: RequestError,
}

impl Failure {
    pub fn new(step: &str, cause: impl ToString) -> Self {
        Self { step: step.to_owned(), cause: RequestError::Other(cause.to_string()) }
    }
}

pub trait Step<T> {
    /// Names the step, as the words that follow "cannot".
    fn step(self, step: impl std::fmt::Display) -> Result<T, Failure>;
}

impl<T, E: Into<RequestError>> Step<T> for Result<T, E> {
    fn step(self, step: impl std::fmt::Display) -> Result<T, Failure> {
        self.map_err(|cause| Failure { step: step.to_string(), cause: cause.into() })
    }
}
