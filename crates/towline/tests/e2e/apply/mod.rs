//! `towline apply` and `delete`, from the command line to the objects on real clusters.

mod charts;
mod doubt;
mod input;
mod life;
mod neighbours;
mod ocm;
mod order;
mod parts;
mod released;
mod samples;
mod secrets;
pub(crate) mod shops;
mod values;

pub(crate) use self::charts::write_chart;
