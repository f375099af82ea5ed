//! The expression languages that users write in resources: Kubernetes JSONPath, jq paths and CEL.
//! Every evaluation has a bound on its cost. This crate knows no clients and no resource kinds.

pub mod cel;
pub mod jq;
pub mod jsonpath;
mod location;
mod scanner;

pub use location::{Budget, Found, Location, Segment};

pub const MAX_EXPRESSION_BYTES: usize = 8192;
const MAX_NESTING: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the expression is over the limit of {MAX_EXPRESSION_BYTES} bytes")]
    TooLong,
    #[error("the expression is nested over the limit of {MAX_NESTING} levels")]
    TooDeep,
    #[error("the expression is over the cost limit of {0}")]
    TooCostly(String),
    #[error("{0}")]
    Syntax(String),
    #[error("{0}")]
    Evaluation(String),
}

fn check_length(source: &str) -> Result<(), Error> {
    if source.len() > MAX_EXPRESSION_BYTES { Err(Error::TooLong) } else { Ok(()) }
}
