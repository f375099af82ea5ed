//! `explain` for the kinds that steer propagation: what each has last decided, and why.

mod account;
mod kinds;
mod policies;
mod scaling;

pub use self::{account::Account, kinds::explain_resource};
