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
//! | `recover` | Asks for a new one after it has expired |
//! | `replace` | Notices why an identity no longer serves, and finds the next one |
//! | `retirement`, `rejoin` | Notice that the hub has retired the certificate, and ask again |
//! | `bootstrap`, `hubs` | Read the bootstrap kubeconfigs, and question the hubs that they name |

mod bootstrap;
mod hubs;
mod manager;
mod recover;
mod register;
mod rejoin;
mod renew;
mod replace;
mod request;
mod retirement;
mod run;

pub(crate) use self::run::{check_before_start, run};
