//! Real Kubernetes control planes and a forward proxy, as local processes on loopback. With a
//! simulator of pods they make up `towline sandbox`, and Towline's tests stand on them.

mod assets;
mod control_plane;
mod etcd;
mod files;
pub mod fleet;
mod ports;
mod processes;
mod proxy;
mod simulator;

pub use assets::Assets;
pub use control_plane::{BootstrapToken, ControlPlane, HUB_HOST, Role};
pub use etcd::Etcd;
pub use ports::free_port;
pub use processes::{Group, Process, Program};
pub use proxy::{Protocol, Proxy, ProxyConfig};
pub use simulator::{LogServer, PodSimulator, SIMULATE_ANNOTATION, simulate_pods};
