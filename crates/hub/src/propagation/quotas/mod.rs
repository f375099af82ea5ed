//! FederatedResourceQuotas: gives clusters their ResourceQuotas, and says what is used. The scheduler
//! enforces the limits, in `limits.rs`.

mod controller;
mod plan;

pub(super) use self::controller::QuotaController;
