//! Real pods on a real node, whose only way in is a proxy. These need root and the
//! packages that `.ci/run` installs, and run with `--ignored`.

mod access;
mod chart;
mod control_plane;
mod fleet;
mod machine;
mod upgrade;
mod workloads;
