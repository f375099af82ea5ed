//! Deletes an application's Bundles and Secrets once no rollout, revision or work refers to them.

mod controller;
mod plan;

pub(super) use self::controller::CleanupController;
