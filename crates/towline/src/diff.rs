use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use towline_connect::Access;
use towline_inspect::{
    diff::{self, Action, Apply, Review},
    overview::Tone,
    words::{count, some_of},
};

use crate::{
    documents,
    flags::{self, Report},
    output::{one_line, paint, say, unless_closed},
};

/// kubectl's code for an error, since 1 says that there are differences.
pub(crate) const TROUBLE: u8 = 2;
const MAX_NAMES: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file or a folder of objects for the hub. `-` is standard input
    #[arg(long, short, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,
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
        let objects = self
            .filename
            .iter()
            .map(|path| documents::read_complete(path))
            .collect::<Result<Vec<_>>>()?
            .concat();
        ensure!(!objects.is_empty(), "there are no objects to compare");
        let apply = if self.server_side { Apply::ServerSide } else { Apply::ClientSide };
        let namespace = self.namespace.or_that_of(access);
        let review = diff::review(&access.link().client(), objects, namespace, apply).await?;
        let is_empty = review.difference.is_empty();
        unless_closed(match self.output {
            Report::Json => say!("{}", serde_json::to_string_pretty(&review)?),
            Report::Text if is_empty => {
                findings(&review).iter().try_for_each(|line| say!("{line}"))
            }
            Report::Text => say!("{}", describe(&review).join("\n")),
        })?;
        ensure!(
            review.problems.is_empty(),
            "{} would fail",
            count(review.problems.len(), "object")
        );
        Ok(if is_empty { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn unified(diff: &str) -> impl Iterator<Item = String> {
    diff.lines().map(|line| match (format!("    {}", one_line(line)), line.chars().next()) {
        (line, Some('-')) => paint(Tone::Bad, &line),
        (line, Some('+')) => paint(Tone::Good, &line),
        (line, _) => line,
    })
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
    let named = |clusters: &[String]| {
        format!("{}: {}", count(clusters.len(), "cluster"), some_of(clusters, MAX_NAMES))
    };
    let mut lines = vec!["On the hub:".to_owned()];
    for change in &difference.hub {
        let (tone, sign, verb) = if change.is_new {
            (Tone::Good, '+', "is created")
        } else {
            (Tone::Warning, '~', "changes")
        };
        lines.push(paint(tone, &one_line(&format!("{sign} {} {verb}", change.object))));
        lines.extend(unified(&change.diff));
    }
    for choice in &difference.placements {
        let parts = [("loses", &choice.loses), ("gains", &choice.gains)]
            .into_iter()
            .filter(|(_, clusters)| !clusters.is_empty());
        lines.extend(parts.map(|(verb, clusters)| {
            one_line(&format!("  Placement {} {verb} {}", choice.placement, named(clusters)))
        }));
    }
    lines.extend((!difference.clusters.is_empty()).then(|| "\nOn the clusters:".to_owned()));
    for change in &difference.clusters {
        let (tone, sign, verb) = match change.action {
            Action::Remove => (Tone::Bad, '-', "is removed from"),
            Action::Orphan => (Tone::Warning, '!', "is left behind, unmanaged, on"),
            Action::Change => (Tone::Warning, '~', "changes on"),
            Action::Add => (Tone::Good, '+', "is added to"),
        };
        lines.push(paint(
            tone,
            &one_line(&format!("{sign} {} {verb} {}", change.object, named(&change.clusters))),
        ));
        lines.extend(unified(&change.diff));
    }
    lines.push(String::new());
    let mut shown_apart = review.problems.clone();
    shown_apart.extend(review.unknown_fields.iter().map(ToString::to_string));
    let notes = difference.notes.difference(&shown_apart);
    lines.extend(notes.map(|note| one_line(&format!("Note: {note}"))));
    lines.extend(findings(review));
    let total = |action| {
        difference
            .clusters
            .iter()
            .filter(|change| change.action == action)
            .map(|change| change.clusters.len())
            .sum::<usize>()
    };
    let clusters: BTreeSet<_> =
        difference.clusters.iter().flat_map(|change| &change.clusters).collect();
    let [added, changed, removed] = [Action::Add, Action::Change, Action::Remove].map(total);
    lines.push(format!(
        "{added} to add, {changed} to change and {removed} to remove, on {}.",
        count(clusters.len(), "cluster")
    ));
    lines
}
