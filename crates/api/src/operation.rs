//! Changes that the hub orders of its agents.

/// The claim by which an agent says that it follows orders, pauses, and keeps a recovery token.
pub const ORDERS_CLAIM: &str = "towline.dev/orders";
/// The value of that claim, which is the version of the format.
pub const ORDERS_VERSION: &str = "1";
