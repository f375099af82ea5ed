//! The flags that say where an application goes, and how fast.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use towline_api::{names, selector::LabelSelector};
use towline_application::hub_objects::{Request, Selection};

use crate::flags::{self, DurationError};

const WHERE: &str = "Where it goes (a later apply keeps what it leaves out, and '' empties a list)";
const PACE: &str = "Its pace (a later apply keeps what it leaves out)";

#[derive(clap::Args)]
pub(super) struct RequestFlags {
    /// The clusters with these labels, such as `env=prod,region in (eu,us)`
    #[arg(long, value_name = "SELECTOR", group = "selection", help_heading = WHERE)]
    clusters: Option<LabelSelector>,
    /// Every cluster that the namespace may use
    #[arg(long, group = "selection", help_heading = WHERE)]
    all_clusters: bool,
    /// The clusters that this Placement chooses
    #[arg(long, value_name = "NAME", group = "selection", value_parser = object_name, help_heading = WHERE)]
    placement: Option<String>,
    /// Only clusters of this set, which is bound to the namespace if need be. It repeats
    #[arg(long, value_name = "NAME", conflicts_with = "placement", value_delimiter = ',', value_parser = name_or_nothing, help_heading = WHERE)]
    clusterset: Option<Vec<String>>,
    /// On each cluster, wait until this application is healthy there. It repeats
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name_or_nothing, help_heading = WHERE)]
    depends_on: Option<Vec<String>>,
    /// Apply this OverridePolicy's rules, cluster by cluster. It repeats
    #[arg(long = "override", value_name = "NAME", value_delimiter = ',', value_parser = name_or_nothing, help_heading = WHERE)]
    overrides: Option<Vec<String>>,
    /// Clusters that go first and must all succeed; with --placement, one of its groups. It repeats, in order
    #[arg(long, value_name = "SELECTOR", help_heading = PACE)]
    canary: Option<Vec<String>>,
    /// How many clusters change at a time [default: 25%]
    #[arg(long, value_name = "COUNT|PERCENT", value_parser = concurrency, help_heading = PACE)]
    max_concurrency: Option<IntOrString>,
    /// How many clusters may fail before the rollout stops [default: 0]
    #[arg(long, value_name = "COUNT|PERCENT", value_parser = share, help_heading = PACE)]
    max_failures: Option<IntOrString>,
    /// How long a cluster must stay healthy before it counts as done [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = soak, help_heading = PACE)]
    soak: Option<String>,
    /// How long a cluster may take to turn healthy; 0 is for ever [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = deadline, help_heading = PACE)]
    deadline: Option<String>,
}

impl RequestFlags {
    pub(super) fn to_request(&self) -> Request {
        let list = |given: &Option<Vec<String>>| {
            given
                .as_ref()
                .map(|words| words.iter().filter(|word| !word.is_empty()).cloned().collect())
        };
        let selector = self.clusters.clone().or(self.all_clusters.then(LabelSelector::default));
        let mut request = Request::default();
        request.selection =
            selector.map(Selection::Clusters).or(self.placement.clone().map(Selection::Placement));
        request.cluster_sets = list(&self.clusterset);
        request.canaries = list(&self.canary);
        request.max_concurrency.clone_from(&self.max_concurrency);
        request.max_failures.clone_from(&self.max_failures);
        request.soak.clone_from(&self.soak);
        request.deadline.clone_from(&self.deadline);
        request.depends_on = list(&self.depends_on);
        request.overrides = list(&self.overrides);
        request
    }
}

fn object_name(text: &str) -> Result<String, &'static str> {
    if !names::is_dns_subdomain(text) {
        return Err("expected lower-case letters, digits, hyphens and dots");
    }
    Ok(text.to_owned())
}

fn name_or_nothing(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Ok(String::new()) } else { object_name(text) }
}

fn share(text: &str) -> Result<IntOrString, &'static str> {
    let share = match text.strip_suffix('%') {
        Some(percent) => percent
            .parse::<u8>()
            .ok()
            .filter(|it| *it <= 100)
            .map(|it| IntOrString::String(format!("{it}%"))),
        None => text.parse().ok().filter(|count| *count >= 0).map(IntOrString::Int),
    };
    share.ok_or("expected a count such as 5, or a percentage such as 25%")
}

/// The hub would take zero for no limit.
fn concurrency(text: &str) -> Result<IntOrString, &'static str> {
    let share = share(text)?;
    if [IntOrString::Int(0), IntOrString::String("0%".into())].contains(&share) {
        return Err(
            "at least one cluster must change at a time; `towline rollout pause` holds a rollout",
        );
    }
    Ok(share)
}

/// As Go writes a duration, which is what the rollout takes.
fn soak(text: &str) -> Result<String, DurationError> {
    let duration = flags::duration(text)?;
    Ok(match duration.as_millis() {
        0 => "0".into(),
        millis if millis % 60_000 == 0 => format!("{}m", millis / 60_000),
        millis if millis % 1000 == 0 => format!("{}s", millis / 1000),
        millis => format!("{millis}ms"),
    })
}

fn deadline(text: &str) -> Result<String, DurationError> {
    soak(text).map(|duration| if duration == "0" { "None".into() } else { duration })
}
