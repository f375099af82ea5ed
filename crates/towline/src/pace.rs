//! The flags that say how fast a change reaches the clusters.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use towline_application::hub_objects::Request;

use crate::flags::{self, DurationError};

#[derive(clap::Args)]
#[group(id = "pace")]
pub(crate) struct Pace {
    /// How many clusters change at a time [default: 25%]
    #[arg(long, value_name = "COUNT|PERCENT", value_parser = concurrency)]
    max_concurrency: Option<IntOrString>,
    /// How many clusters may fail before the rollout stops [default: 0]
    #[arg(long, value_name = "COUNT|PERCENT", value_parser = share)]
    max_failures: Option<IntOrString>,
    /// How long a cluster must stay healthy before it counts as done [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = soak)]
    soak: Option<String>,
    /// How long a cluster may take to turn healthy; 0 is for ever [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = deadline)]
    deadline: Option<String>,
}

impl Pace {
    pub(crate) fn add_to(&self, request: &mut Request) {
        request.max_concurrency.clone_from(&self.max_concurrency);
        request.max_failures.clone_from(&self.max_failures);
        request.soak.clone_from(&self.soak);
        request.deadline.clone_from(&self.deadline);
    }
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
