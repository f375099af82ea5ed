//! Reading kubeconfigs as kubectl does, and writing derived ones.

mod access;
mod cluster;
mod document;
mod error;
mod field;
mod files;
mod in_cluster;
mod merged;
mod same_user;
mod selection;
#[cfg(test)]
mod tests;
mod user;
mod write;

pub use self::{
    access::Access,
    error::KubeconfigError,
    merged::Kubeconfig,
    selection::Selection,
    write::{NotPortable, StoredUser},
};
