//! The difference between two revisions of an application.

use maud::{Markup, html};
use towline_control::Key;

use crate::{
    diff::Action,
    overview::Tone,
    revisions::{ObjectChange, Summary},
    ui::{
        address::Page,
        context::Context,
        widgets::{badge, empty, title},
    },
    words::count,
};

/// Further objects are named without their lines, so that the page stays quick.
const MAX_LINES: usize = 10_000;
/// A longer difference starts folded.
const MAX_OPEN_LINES: usize = 200;

pub(super) async fn page(context: Context<'_>, key: &Key, numbers: [u64; 2]) -> Option<Markup> {
    let (_, stored) = context.view.rollout(key)?;
    let present = context.views.present_revision(stored);
    let readings = context.readings;
    let (history, changes) = tokio::join!(
        readings.history(stored, present),
        readings.difference(stored, numbers, present)
    );
    let [from, to] = numbers;
    let choices = html! {
        @if let Some(Ok(history)) = history.as_deref() {
            form {
                input type="hidden" name="diff" value=(key);
                (choice("From", "from", from, history))
                (choice("To", "to", to, history))
            }
        }
    };
    Some(html! {
        (title(Some(&Page::Application(key.clone())), "Difference", format!("Revision {from} to {to}"), choices))
        section #difference .card { (context.looked_up("the revisions", &changes, |changes| list(changes))) }
    })
}

fn choice(label: &str, name: &str, chosen: u64, history: &[Summary]) -> Markup {
    html! {
        label { (label) " "
            select name=(name) {
                @if history.iter().all(|it| it.revision != chosen) { option value=(chosen) selected { (chosen) " (gone)" } }
                @for Summary { revision, .. } in history { option selected[*revision == chosen] { (revision) } }
            }
        }
    }
}

fn list(changes: &[ObjectChange]) -> Markup {
    if changes.is_empty() {
        return empty("Their objects are the same.");
    }
    let mut entries = Vec::new();
    let mut room = MAX_LINES;
    for change in changes {
        let lines = change.diff.lines().count();
        let fits = lines <= room;
        room -= if fits { lines } else { 0 };
        entries.push(entry(change, lines, fits));
    }
    html! {
        p.muted {
            (count(changes.len(), "change")) ", before any cluster's values and overrides. A Secret's data is never shown."
        }
        @for entry in entries { (entry) }
    }
}

fn entry(change: &ObjectChange, lines: usize, fits: bool) -> Markup {
    let (tone, word) = match change.action {
        Action::Add => (Tone::Good, "Added"),
        Action::Change => (Tone::Busy, "Changed"),
        Action::Remove | Action::Orphan => (Tone::Bad, "Removed"),
    };
    let class = |line: &str| match line.chars().next() {
        Some('+') => Some("added"),
        Some('-') => Some("removed"),
        Some('@') => Some("muted"),
        _ => None,
    };
    html! {
        details.change open[lines <= MAX_OPEN_LINES] data-key=(change.title) {
            summary { (badge(tone, word)) " " bdi { (change.title) } }
            @if fits { pre.lines { @for line in change.diff.lines() { span class=[class(line)] { (line) "\n" } } } }
            @else { (empty(format!("Its {lines} lines are more than this page has room for."))) }
        }
    }
}
