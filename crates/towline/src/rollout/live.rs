//! Draws a rollout's groups on a terminal, each time in place of the last.

use std::io::{self, Write};

use anyhow::Result;
use tokio::time::Instant;
use towline_api::{
    application::{GroupProgress, Progress},
    replica_set::CAUSES,
};
use towline_inspect::overview::Tone;

use super::follow::Follower;
use crate::output::{one_line, paint};

const BAR_CELLS: usize = 24;
/// The terminal cuts a long line instead of wrapping it, so that each takes exactly one row.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";
const ERASE_BELOW: &str = "\x1b[J";

/// The states in the order of the bar, each with its sign. Colour is never the only difference.
const STATES: [(&str, char, Option<Tone>); 9] = [
    ("succeeded", '█', Some(Tone::Good)),
    ("soaking", '▓', None),
    ("progressing", '▒', None),
    ("failed", 'x', Some(Tone::Bad)),
    ("timed out", 'x', Some(Tone::Bad)),
    ("paused", '=', None),
    ("cordoned", '-', None),
    ("offline", '?', Some(Tone::Warning)),
    ("waiting", '·', None),
];

pub(crate) struct LiveDisplay {
    started: Instant,
    rows: usize,
}

impl LiveDisplay {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), rows: 0 }
    }

    /// The last drawing stays, and so shows its long lines whole.
    pub(crate) fn draw(&mut self, follower: &Follower, is_last: bool) -> Result<()> {
        let lines = lines(follower, self.started.elapsed().as_secs());
        let up = if self.rows > 0 { format!("\x1b[{}F", self.rows) } else { String::new() };
        let wrap = if is_last { "" } else { WRAP_OFF };
        self.rows = lines.len();
        Ok(write!(io::stdout(), "{up}{ERASE_BELOW}{wrap}{}\n{WRAP_ON}", lines.join("\n"))
            .and_then(|()| io::stdout().flush())?)
    }
}

fn lines(follower: &Follower, seconds: u64) -> Vec<String> {
    let elapsed = format!("{}:{:02}", seconds / 60, seconds % 60);
    let (Some(condition), Some(status)) = (follower.progress(), &follower.rollout.status) else {
        return vec![format!("{elapsed}  {}", follower.describe())];
    };
    let progress = Progress::of(status).unwrap_or_default();
    let mut lines = vec![format!("{elapsed}  {}", one_line(&condition.reason))];
    let name = |group: &GroupProgress| match group.name.as_str() {
        "" if progress.groups.len() > 1 => "others".to_owned(),
        "" => "all".to_owned(),
        name => one_line(name),
    };
    let width = progress.groups.iter().map(|group| name(group).len()).max().unwrap_or(0);
    lines.extend(
        progress.groups.iter().map(|group| format!("  {:width$}  {}", name(group), bar(group))),
    );
    let causes =
        status.conditions.get(CAUSES).into_iter().flat_map(|causes| causes.message.lines());
    lines.extend(causes.map(|cause| format!("  {}", one_line(cause))));
    lines
}

fn bar(group: &GroupProgress) -> String {
    let total =
        group.clusters.values().fold(0_usize, |sum, count| sum.saturating_add(*count)).max(1);
    let mut bar = String::new();
    let mut words = Vec::new();
    let mut counted = 0_usize;
    let mut drawn = 0;
    for (state, sign, tone) in STATES {
        let Some(count) = group.clusters.get(state) else { continue };
        counted = counted.saturating_add(*count);
        // One failure among hundreds still gets a cell.
        let cells = (counted.saturating_mul(BAR_CELLS) / total).saturating_sub(drawn).max(1);
        drawn += cells;
        let part = sign.to_string().repeat(cells);
        bar += &tone.map_or(part.clone(), |tone| paint(tone, &part));
        words.push(format!("{count} {state}"));
    }
    format!("{bar}  {}", words.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failure_among_hundreds_shows() {
        let clusters = [("succeeded", 200), ("failed", 1), ("waiting", 199)]
            .map(|(state, count)| (state.into(), count));
        let bar = bar(&GroupProgress { name: String::new(), clusters: clusters.into() });
        assert_eq!(bar.matches('x').count(), 1);
        assert!(bar.ends_with("···········  200 succeeded, 1 failed, 199 waiting"), "{bar}");
    }
}
