/// Holds the hub's own records.
pub const NAMESPACE: &str = towline_api::names::HUB_NAMESPACE;

/// The account of the hub that `towline init` installs.
pub fn hub_account() -> towline_control::Key {
    towline_control::Key::new(NAMESPACE, "cluster-manager-hub")
}
