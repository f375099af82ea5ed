//! What an object should look like, and the requests that make it so.

mod cluster_owned;
pub(crate) mod compare;
pub(crate) mod desired;
pub(crate) mod drift;
mod ignore;
mod invalid_write;
mod next_write;
pub(crate) mod owner;
pub(crate) mod propagated;
pub(crate) mod request;
mod retain;
pub(crate) mod writer;
