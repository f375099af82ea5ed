//! The log of a simulated container. It says only what the pod's status does.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use towline_control::json;

/// What the API server asks a kubelet for.
#[derive(Default)]
pub(super) struct LogOptions {
    pub(super) follows: bool,
    previous: bool,
    timestamps: bool,
    tail: Option<usize>,
    since: Option<Timestamp>,
}

impl LogOptions {
    pub(super) fn parse(query: &str, now: Timestamp) -> Self {
        let mut options = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "follow" => options.follows = value == "true",
                "previous" => options.previous = value == "true",
                "timestamps" => options.timestamps = value == "true",
                "tailLines" => options.tail = value.parse().ok(),
                "sinceTime" => options.since = value.parse().ok(),
                "sinceSeconds" => {
                    let age = value.parse().ok().map(SignedDuration::from_secs);
                    options.since = age.and_then(|age| now.checked_sub(age).ok());
                }
                _ => {}
            }
        }
        options
    }
}

pub(super) struct Log {
    pub(super) text: String,
    /// When the container started, if it still runs.
    pub(super) running_since: Option<Timestamp>,
}

/// Returns `None` for a container that has not run.
pub(super) fn of(pod: &Value, container: &str, options: &LogOptions) -> Option<Log> {
    let lists = ["initContainerStatuses", "containerStatuses"];
    let mut statuses = lists.iter().flat_map(|list| json::items(&pod["status"][list]));
    let status = statuses.find(|status| status["name"] == container)?;
    let runs = [
        &status["state"]["running"],
        &status["state"]["terminated"],
        &status["lastState"]["terminated"],
    ];
    let skipped = if options.previous { 2 } else { 0 };
    let run = runs.into_iter().skip(skipped).find(|run| run.is_object())?;

    let time = |field: &str| run[field].as_str()?.parse::<Timestamp>().ok();
    let started = time("startedAt")?;
    let image = status["image"].as_str().unwrap_or_default();
    let mut lines = vec![(
        started,
        format!("Started {image}. The sandbox only simulates it, so no program runs."),
    )];
    if let Some(finished) = time("finishedAt") {
        // A status has only whole seconds, and a reader tells lines apart by their time.
        let finished = finished.checked_add(SignedDuration::from_millis(1)).ok()?;
        lines.push((finished, format!("Exited with code {}.", run["exitCode"])));
    }
    lines.retain(|(time, _)| options.since.is_none_or(|since| *time >= since));
    let first = options.tail.map_or(0, |tail| lines.len().saturating_sub(tail));
    let line = |(time, text): &(Timestamp, String)| match options.timestamps {
        true => format!("{time:.9} {text}\n"),
        false => format!("{text}\n"),
    };
    let text = lines.iter().skip(first).map(line).collect();
    Some(Log { text, running_since: run["finishedAt"].is_null().then_some(started) })
}
