//! Gets the agent an identity at a hub, and keeps one while routes change, certificates expire and
//! hubs come and go. Every step can be cut off and begun again.
//!
//! These are long sequences that wait for people and timers, so they are not controllers.
//!
//! | File | Job |
//! |---|---|
//! | `run` | The main loop: an identity, a session with it, and then the next identity |
//! | `register` | Joins a hub with a bootstrap kubeconfig |
//! | `request` | Sends one certificate request and waits for its answer |
//! | `renew` | Renews the certificate or token before it expires |
//! | `maintain` | Runs renewals, orders and replacements beside a session, and stores what they change |
//! | `orders` | Takes and answers the hub's orders, such as that to renew |
//! | `reroute` | Changes the route when the hub says so, and falls back |
//! | `hub_ca` | Trusts the authorities that the hub publishes |
//! | `recover` | Asks for a new one after it has expired |
//! | `replace` | Notices why an identity no longer serves, and finds the next one |
//! | `retirement`, `rejoin` | Notice that the hub has retired the certificate, and ask again |
//! | `bootstrap`, `hubs` | Read the bootstrap kubeconfigs, and question the hubs that they name |

mod bootstrap;
mod hub_ca;
mod hubs;
mod maintain;
mod manager;
mod orders;
mod recover;
mod register;
mod rejoin;
mod renew;
mod replace;
mod request;
mod reroute;
mod retirement;
mod run;

pub(crate) use self::run::{check_before_start, run};
