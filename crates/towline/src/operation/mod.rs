//! `upgrade`, `reroute` and `renew`, which make a FleetOperation and follow it.

mod command;
mod follow;
mod installer;

pub(crate) use self::{
    command::{RenewArgs, RerouteArgs, UpgradeArgs},
    installer::InstallerArgs,
};
