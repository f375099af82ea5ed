//! What the agent says of its tunnel.

use towline_api::{Condition, access::TUNNEL};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum TunnelState {
    Connected,
    /// The hub serves no access API.
    NotOffered,
    /// The cause names the hop.
    Failed(String),
}

impl TunnelState {
    pub fn condition(&self) -> Condition {
        match self {
            Self::Connected => {
                Condition::new(TUNNEL, true, "Connected", "The agent has a tunnel to the hub.")
            }
            Self::NotOffered => Condition::new(
                TUNNEL,
                false,
                "NotOffered",
                "The hub does not offer access. To turn it on, run there: towline init --access",
            ),
            Self::Failed(cause) => {
                let message = format!("The agent cannot open a tunnel: {cause}");
                Condition::new(TUNNEL, false, "Failed", message)
            }
        }
    }
}
