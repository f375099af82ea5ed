//! How a dashboard is narrowed, and how it names its hub in commands.

use towline_connect::StreamingLink;

#[derive(Default)]
#[non_exhaustive]
pub struct Options {
    /// Only this namespace's applications and propagation are shown, and the clusters that it may use.
    pub namespace: Option<String>,
    /// The flags by which `towline` and `kubectl` find this hub. They go into the commands on the pages.
    pub connection_flags: Vec<String>,
    /// Without it, no log is shown.
    pub link: Option<StreamingLink>,
}
