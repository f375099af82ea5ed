//! `towline rollout`, and following a rollout for any command.

mod addon;
mod command;
mod follow;
mod history;
mod live;

pub(crate) use self::{
    command::Args,
    follow::{Ending, Follower, TIMED_OUT, within},
    live::LiveDisplay,
};
