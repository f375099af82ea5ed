//! `towline diff`: prints what applying some files would change, on the hub and on the clusters.

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use towline_connect::Access;
use towline_inspect::{
    diff::{self, Action, Apply, Change, HubChange, Reselection, Review},
    overview::Tone,
    words::{count, some_of},
};

use crate::{
    documents,
    flags::{self, Report},
    output::{one_line, paint, say, unless_closed},
};

/// The exit code for an error. As in `kubectl diff`, 1 means that there are differences.
pub(crate) const TROUBLE: u8 = 2;
const MAX_NAMES: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file or a folder of objects for the hub. `-` is standard input
    #[arg(long, short, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,
    /// Also read the folders within a folder
    #[arg(long, short = 'R')]
    recursive: bool,
    #[command(flatten)]
    namespace: flags::Namespace,
    /// The objects will be applied with `kubectl apply --server-side`, so they may be over 256 KiB
    #[arg(long)]
    server_side: bool,
    /// json names every cluster
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Report,
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<ExitCode> {
        let mut objects = Vec::new();
        for path in &self.filename {
            for file in documents::list(path, self.recursive)? {
                objects.extend(documents::read_complete(&file)?);
            }
        }
        ensure!(!objects.is_empty(), "there are no objects to compare");
        let apply = if self.server_side { Apply::ServerSide } else { Apply::ClientSide };
        let namespace = self.namespace.or_that_of(access);
        let review = diff::review(&access.link().client(), objects, namespace, apply).await?;
        report(&review, self.output)
    }
}

/// Prints the review, and returns the exit code that goes with it.
pub(crate) fn report(review: &Review, format: Report) -> Result<ExitCode> {
    unless_closed(print(review, format))?;
    ensure!(review.problems.is_empty(), "{} would fail", count(review.problems.len(), "object"));
    Ok(if review.difference.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(review: &Review, format: Report) -> Result<()> {
    let lines = match format {
        Report::Json => vec![serde_json::to_string_pretty(review)?],
        Report::Text if review.difference.is_empty() => findings(review),
        Report::Text => describe(review),
    };
    if lines.is_empty() {
        return Ok(());
    }
    say!("{}", lines.join("\n"))
}

/// What is wrong with the file, which matters even if the hub has it already.
fn findings(review: &Review) -> Vec<String> {
    let warnings = review
        .unknown_fields
        .iter()
        .map(|field| paint(Tone::Warning, &one_line(&format!("Warning: {field}"))));
    let errors = review
        .problems
        .iter()
        .map(|problem| paint(Tone::Bad, &one_line(&format!("Error: {problem}"))));
    warnings.chain(errors).collect()
}

fn describe(review: &Review) -> Vec<String> {
    let difference = &review.difference;
    let mut lines = vec!["On the hub:".to_owned()];
    lines.extend(difference.hub.iter().flat_map(hub_change));
    lines.extend(difference.placements.iter().flat_map(reselection));
    if !difference.clusters.is_empty() {
        lines.push("\nOn the clusters:".to_owned());
    }
    lines.extend(difference.clusters.iter().flat_map(cluster_change));
    lines.push(String::new());
    lines.extend(review.other_notes().map(|note| one_line(&format!("Note: {note}"))));
    lines.extend(findings(review));
    lines.push(totals(&difference.clusters));
    lines
}

fn hub_change(change: &HubChange) -> Vec<String> {
    let object = &change.object;
    if change.is_new {
        with_diff(Tone::Good, &format!("+ {object} is created"), &change.diff)
    } else {
        with_diff(Tone::Warning, &format!("~ {object} changes"), &change.diff)
    }
}

fn reselection(Reselection { placement, gains, loses }: &Reselection) -> Vec<String> {
    let mut lines = Vec::new();
    for (verb, clusters) in [("loses", loses), ("gains", gains)] {
        if !clusters.is_empty() {
            lines.push(one_line(&format!("  Placement {placement} {verb} {}", named(clusters))));
        }
    }
    lines
}

fn cluster_change(change: &Change) -> Vec<String> {
    let (tone, sign, verb) = match change.action {
        Action::Remove => (Tone::Bad, '-', "is removed from"),
        Action::Orphan => (Tone::Warning, '!', "is left behind, unmanaged, on"),
        Action::Change => (Tone::Warning, '~', "changes on"),
        Action::Add => (Tone::Good, '+', "is added to"),
    };
    let headline = format!("{sign} {} {verb} {}", change.object, named(&change.clusters));
    with_diff(tone, &headline, &change.diff)
}

/// Returns the headline, and below it the lines of a unified diff, indented and coloured.
fn with_diff(tone: Tone, headline: &str, diff: &str) -> Vec<String> {
    let mut lines = vec![paint(tone, &one_line(headline))];
    for line in diff.lines() {
        let indented = format!("    {}", one_line(line));
        lines.push(match line.chars().next() {
            Some('-') => paint(Tone::Bad, &indented),
            Some('+') => paint(Tone::Good, &indented),
            _ => indented,
        });
    }
    lines
}

fn named(clusters: &[String]) -> String {
    format!("{}: {}", count(clusters.len(), "cluster"), some_of(clusters, MAX_NAMES))
}

fn totals(changes: &[Change]) -> String {
    let total = |action| -> usize {
        let matching = changes.iter().filter(|change| change.action == action);
        matching.map(|change| change.clusters.len()).sum()
    };
    let clusters: BTreeSet<_> = changes.iter().flat_map(|change| &change.clusters).collect();
    format!(
        "{} to add, {} to change and {} to remove, on {}.",
        total(Action::Add),
        total(Action::Change),
        total(Action::Remove),
        count(clusters.len(), "cluster")
    )
}
