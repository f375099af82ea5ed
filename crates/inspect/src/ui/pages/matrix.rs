//! The matrix of clusters and applications, with a revision and a state in each cell.

use std::collections::{BTreeSet, HashMap};

use kube::ResourceExt;
use maud::{Markup, html};
use towline_api::replica_set::ManifestWorkReplicaSet;

use super::matrix_cells::{self, Cell, Row};
use super::plurals::ROLLOUTS;
use crate::{
    overview::{HubVerdicts, Rollout, WorkState, group_by, in_words, tally},
    ui::{
        address::{Listing, MatrixAddress, Page},
        context::Context,
        filter::{ClusterFilter, PLACEHOLDER},
        widgets::{empty, filters, paged, search_field},
    },
};

/// A browser lays out about this many cells in a quarter of a second.
const CELLS_PER_PAGE: usize = 2000;
const MAX_ROWS_PER_PAGE: usize = 200;
const MAX_COLUMNS: usize = 100;
/// With more columns, their names stand upright.
const MAX_WIDE_COLUMNS: usize = 10;
const MAX_LABEL_KEYS: usize = 200;
const LEGEND: [WorkState; 5] = [
    WorkState::Failed,
    WorkState::Stale,
    WorkState::Progressing,
    WorkState::Waiting,
    WorkState::Healthy,
];

struct Column<'a> {
    rollout: &'a Rollout,
    stored: &'a ManifestWorkReplicaSet,
    verdicts: HubVerdicts,
    present: Option<u64>,
}

/// A line of the table.
enum Line<'a> {
    Cluster(&'a Row<'a>),
    /// The clusters with one value of the label, or without the label.
    Group(Option<&'a String>, &'a [&'a Row<'a>]),
}

pub(super) fn page(context: Context<'_>, address: &MatrixAddress) -> Markup {
    let overview = &context.view.overview;
    let mut rollouts = chosen_rollouts(&overview.rollouts, &address.applications);
    let left_out = rollouts.split_off(rollouts.len().min(MAX_COLUMNS)).len();
    let filter = ClusterFilter::read(&address.clusters.filter);
    let mut rows = matrix_cells::rows(overview.clusters.iter(), &rollouts);
    rows.retain(|row| filter.takes(row.cluster, row.cells.iter().flatten().map(|cell| cell.state)));
    rows.retain(|row| !address.only_unhealthy || row.worst() != WorkState::Healthy);
    html! {
        div.heading { h1 { "Matrix" } (form(context, address)) }
        section #matrix .card {
            div.heading {
                (filter.outcome(rows.len(), overview.clusters.len()))
                p.counts { span { "A cell shows the cluster's revision." } " " @for state in LEGEND { span class={ "mark " (state.tone()) } { (format!("{state:?}")) } " " } }
            }
            @if rollouts.is_empty() { (context.none_of(&[ROLLOUTS], "There is no such application.")) }
            @else if !rows.is_empty() { (table(context, address, &rollouts, &rows)) }
            @if left_out > 0 { (empty(format!("{left_out} more applications are left out. Filter by name to see them."))) }
        }
    }
}

/// Those that fail come first, where they need no scrolling. The others keep the order of their names.
/// The filter may list several names.
fn chosen_rollouts<'a>(all: &'a [Rollout], filter: &str) -> Vec<&'a Rollout> {
    let filter = filter.to_lowercase();
    let words: Vec<_> = filter.split([',', ' ']).filter(|word| !word.is_empty()).collect();
    let takes = |rollout: &&Rollout| {
        words.is_empty() || words.iter().any(|word| rollout.key().to_string().contains(word))
    };
    let mut chosen: Vec<_> = all.iter().filter(takes).collect();
    chosen.sort_by_cached_key(|it| (!it.clusters.contains_key(&WorkState::Failed), it.key()));
    chosen
}

fn form(context: Context<'_>, address: &MatrixAddress) -> Markup {
    let clusters = context.view.overview.clusters.iter();
    let keys: BTreeSet<_> = clusters.flat_map(|cluster| cluster.object.labels().keys()).collect();
    let chosen = Some(&address.group_by).filter(|key| !key.is_empty());
    let keys: BTreeSet<_> = keys.into_iter().take(MAX_LABEL_KEYS).chain(chosen).collect();
    let fields = html! {
        (search_field("Filter clusters", PLACEHOLDER, &address.clusters.filter))
        input.short type="search" name="apps" value=(address.applications) autocomplete="off"
            aria-label="Filter applications" placeholder="Applications";
        select name="by" aria-label="Group by label" {
            option value="" { "No groups" }
            @for key in keys { option value=(key) selected[chosen == Some(key)] { "By " (key) } }
        }
        label { input type="checkbox" name="unhealthy" value="1" checked[address.only_unhealthy]; " Only unhealthy" }
    };
    filters(Some("matrix"), fields)
}

fn table(
    context: Context<'_>,
    address: &MatrixAddress,
    rollouts: &[&Rollout],
    rows: &[Row<'_>],
) -> Markup {
    let column = |rollout| {
        let stored = context.view.stored_rollouts.get(&Rollout::key(rollout))?;
        let present = context.views.present_revision(stored);
        Some(Column { rollout, stored, verdicts: HubVerdicts::of(stored), present })
    };
    let columns: Vec<_> = rollouts.iter().copied().filter_map(column).collect();
    let per_page = (CELLS_PER_PAGE / columns.len().max(1)).clamp(1, MAX_ROWS_PER_PAGE);
    let groups = group_by(rows, |&row| row.cluster.object.labels().get(&address.group_by));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(_, members)| members.first().map(|row| row.worst()));
    let mut lines = Vec::new();
    if address.group_by.is_empty() {
        lines.extend(rows.iter().map(Line::Cluster));
    } else {
        // Where the clusters do not all fit, a group's name leads to them.
        let with_clusters = groups.len() == 1 || rows.len() + groups.len() <= per_page;
        for (value, members) in &groups {
            lines.push(Line::Group(*value, members));
            lines.extend(members.iter().filter(|_| with_clusters).map(|row| Line::Cluster(row)));
        }
    }
    let with_listing = |clusters| Page::Matrix(MatrixAddress { clusters, ..address.clone() });
    let (shown, pages) = paged(&lines, per_page, &address.clusters, with_listing);
    let mut painter = Painter {
        context,
        address,
        columns: &columns,
        revisions: HashMap::new(),
        has_tab_stop: false,
    };
    html! {
        div.scroll {
            table.matrix.upright[columns.len() > MAX_WIDE_COLUMNS] {
                thead {
                    tr {
                        th scope="col" { "Cluster" }
                        @for Column { rollout, .. } in &columns {
                            th scope="col" {
                                a href=(Page::Application(rollout.key()).href()) { (rollout.name) " " small { (rollout.namespace) } }
                            }
                        }
                    }
                }
                tbody { @for line in shown { (painter.line(line)) } }
            }
        }
        (pages)
    }
}

struct Painter<'a> {
    context: Context<'a>,
    address: &'a MatrixAddress,
    columns: &'a [Column<'a>],
    /// By column and template. Finding one takes a digest.
    revisions: HashMap<(usize, &'a str), Option<u64>>,
    /// The Tab key stops only at the first cell, and the arrow keys reach the others.
    has_tab_stop: bool,
}

impl<'a> Painter<'a> {
    fn line(&mut self, line: &Line<'a>) -> Markup {
        match line {
            Line::Cluster(Row { cluster, cells }) => html! {
                tr data-key=(cluster.name) {
                    th scope="row" { a.cell href=(Page::Cluster(cluster.name.clone()).href()) tabindex=[self.tabindex()] { (cluster.name) } }
                    @for (place, cell) in cells.iter().enumerate() { td { (self.cell(&cluster.name, place, *cell)) } }
                }
            },
            Line::Group(value, members) => self.group(*value, members),
        }
    }

    fn tabindex(&mut self) -> Option<i8> {
        std::mem::replace(&mut self.has_tab_stop, true).then_some(-1)
    }

    fn cell(&mut self, cluster: &str, place: usize, cell: Option<Cell<'a>>) -> Markup {
        let Some(column) = self.columns.get(place) else { return html! {} };
        let Some(Cell { state, template }) = cell else {
            let is_unknown = column.rollout.has_only_counts();
            return html! { @if is_unknown { abbr.muted title="Unknown" { "?" } } };
        };
        let views = self.context.views;
        let revision = match template {
            Some(digest) => *self
                .revisions
                .entry((place, digest))
                .or_insert_with(|| views.revision(column.stored, digest)),
            None => column
                .present
                .filter(|_| self.context.view.lacks_works && state != WorkState::Waiting),
        };
        let key = column.rollout.key();
        let mut label = format!("{cluster}, {key}: {}", column.verdicts.word(cluster, state));
        label.extend(revision.map(|number| format!(", revision {number}")));
        let page = Page::Delivery { application: key, cluster: cluster.into() };
        html! {
            a class={ "cell mark " (state.tone()) } href=(page.href()) aria-label=(label) tabindex="-1" {
                @if let Some(number) = revision { (number) }
            }
        }
    }

    fn group(&mut self, value: Option<&String>, members: &[&Row<'_>]) -> Markup {
        let label = &self.address.group_by;
        let term = value.map_or(format!("!{label}"), |value| format!("{label}={value}"));
        let title = value.map_or(format!("No {label}"), |_| term.clone());
        let mut narrowed = self.address.clone();
        narrowed.clusters = Listing { filter: narrow(&narrowed.clusters.filter, &term), page: 0 };
        let summary = |(place, column): (usize, &Column<'_>)| {
            let states =
                tally(members.iter().filter_map(|row| Some((*row.cells.get(place)?)?.state)));
            let (worst, _) = states.first_key_value()?;
            let healthy = states.get(&WorkState::Healthy).copied().unwrap_or(0);
            let share = format!("{healthy}/{}", states.values().sum::<usize>());
            let key = column.rollout.key();
            let page =
                Page::Matrix(MatrixAddress { applications: key.to_string(), ..narrowed.clone() });
            Some(html! {
                a class={ "cell mark " (worst.tone()) } href=(page.href()) tabindex="-1"
                    aria-label={ (title) ", " (key) ": " (share) " are healthy (" (in_words(&states)) ")" } {
                    (share)
                }
            })
        };
        let cells: Vec<_> = self.columns.iter().enumerate().map(summary).collect();
        html! {
            tr.summary data-key=(term) {
                th scope="row" {
                    a.cell href=(Page::Matrix(narrowed.clone()).href()) tabindex=[self.tabindex()] { (title) }
                    " " small { (members.len()) }
                }
                @for cell in cells { td { (cell.unwrap_or_default()) } }
            }
        }
    }
}

/// Adds a term to a filter, unless it has that already.
fn narrow(filter: &str, term: &str) -> String {
    let others = filter.split(',').filter(|other| ![term, ""].contains(&other.trim()));
    others.chain([term]).collect::<Vec<_>>().join(",")
}
