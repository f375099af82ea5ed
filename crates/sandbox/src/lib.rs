//! Real Kubernetes control planes and a forward proxy, as local processes on loopback. They make
//! up `towline sandbox`, and Towline's tests stand on them.

mod assets;
mod control_plane;
mod etcd;
mod files;
pub mod fleet;
mod ports;
mod processes;
mod proxy;

pub use assets::Assets;
pub use control_plane::{BootstrapToken, ControlPlane, HUB_HOST, Role};
pub use etcd::Etcd;
pub use ports::free_port;
pub use processes::{Group, Process, Program};
pub use proxy::{Protocol, Proxy, ProxyConfig};
