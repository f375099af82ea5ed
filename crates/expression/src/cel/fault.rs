//! Why an evaluation has no value.

use std::sync::Arc;

use super::{meter::Limit, value::Value};
use crate::Error;

pub(super) type Outcome<T = Value> = Result<T, Fault>;

/// A fault quotes only the expression. The data may be a Secret's, and messages reach the hub.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("no such key: {0}")]
    NoSuchKey(Arc<str>),
    #[error("undeclared reference to {0}")]
    Undeclared(Arc<str>),
    /// The caller knows the name and the operands, and turns this into `NoOverload`.
    #[error("no such overload")]
    WrongTypes,
    #[error("no such overload: {name} on ({types})")]
    NoOverload { name: Arc<str>, types: String },
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{0}")]
    TooCostly(Limit),
}

pub(super) const OVERFLOW: Fault = Fault::Invalid("the number is out of range");
pub(super) const OUT_OF_RANGE: Fault = Fault::Invalid("the index is out of range");

impl Fault {
    pub(super) fn no_overload<'v>(
        name: &str,
        operands: impl IntoIterator<Item = &'v Value>,
    ) -> Self {
        let types: Vec<_> = operands.into_iter().map(Value::type_name).collect();
        Self::NoOverload { name: name.into(), types: types.join(", ") }
    }

    pub(super) fn into_error(self) -> Error {
        match self {
            Self::TooCostly(limit) => Error::TooCostly(limit.to_string()),
            other => Error::Evaluation(other.to_string()),
        }
    }
}
