//! What the hub asks of each copy's status, and how the answers add up to the template's status.

mod feedback;
mod sum;

pub(crate) use self::sum::condition_since;
pub use self::{
    feedback::{WHOLE, health, is_healthy, questions},
    sum::{Copy, for_older_server, total},
};
