use towline_api::{abridge, interpreter::MAX_SCRIPT_BYTES};

use super::budget::{MAX_MEMORY_BYTES, MAX_TIME};

const MAX_MESSAGE_CHARS: usize = 300;

/// Each message follows the script's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ScriptError {
    #[error("does not compile: {0}")]
    Syntax(String),
    #[error("is over the limit of {} KiB", MAX_SCRIPT_BYTES >> 10)]
    TooLong,
    #[error("defines no function {0}")]
    NoFunction(&'static str),
    #[error("failed: {0}")]
    Raised(String),
    #[error("ran for over the limit of {} s", MAX_TIME.as_secs())]
    OutOfTime,
    #[error("took over the limit of {} MiB of memory", MAX_MEMORY_BYTES >> 20)]
    OutOfMemory,
    #[error("returned {0}")]
    BadResult(String),
    /// The same call gives its result later.
    #[error("is slow, and has not ended yet")]
    Running,
}

impl From<mlua::Error> for ScriptError {
    fn from(error: mlua::Error) -> Self {
        match error {
            mlua::Error::MemoryError(_) => Self::OutOfMemory,
            mlua::Error::SyntaxError { message, .. } => Self::Syntax(for_people(&message)),
            mlua::Error::RuntimeError(message) => Self::Raised(for_people(&message)),
            mlua::Error::CallbackError { cause, .. } => (*cause).clone().into(),
            other => Self::Raised(for_people(&other.to_string())),
        }
    }
}

/// Every chunk is named `line `, so a position reads as `line :3:` until here.
fn for_people(message: &str) -> String {
    let first = message.split("\nstack traceback:").next().unwrap_or_default();
    abridge(&first.replacen("line :", "line ", 1), MAX_MESSAGE_CHARS)
}
