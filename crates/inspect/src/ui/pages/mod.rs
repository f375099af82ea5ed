//! One file for each page, or for a large part of one.

mod addons;
mod application;
mod applications;
mod cluster;
mod difference;
mod fleet;
mod matrix;
mod matrix_cells;
mod overview;
mod placements;
mod plurals;
mod pod;
mod pods;
mod propagated;
mod propagation;
mod router;
mod routes;
mod troubles;
mod work;

pub(super) use self::router::{draw, kinds_behind};
