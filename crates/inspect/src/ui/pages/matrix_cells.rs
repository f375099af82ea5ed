//! Works out the cells of the matrix of clusters and applications.

use std::collections::HashMap;

use crate::overview::{Cluster, Rollout, WorkState};

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub(super) state: WorkState,
    /// The digest of the template that the cluster has been sent, if its work can be read.
    pub(super) template: Option<&'a str>,
}

pub(super) struct Row<'a> {
    pub(super) cluster: &'a Cluster,
    /// One for each application. It is unset where the application does not go.
    pub(super) cells: Vec<Option<Cell<'a>>>,
}

/// The worst come first.
pub(super) fn rows<'a>(
    clusters: impl Iterator<Item = &'a Cluster>,
    columns: &[&Rollout],
) -> Vec<Row<'a>> {
    let mut rows: Vec<_> =
        clusters.map(|cluster| Row { cluster, cells: vec![None; columns.len()] }).collect();
    let mut by_name: HashMap<&str, _> =
        rows.iter_mut().map(|Row { cluster, cells }| (&*cluster.name, cells)).collect();
    for (column, rollout) in columns.iter().enumerate() {
        for (name, &state) in rollout.groups.iter().flat_map(|group| &group.clusters) {
            if let Some(cell) = by_name.get_mut(&**name).and_then(|cells| cells.get_mut(column)) {
                *cell = Some(Cell { state, template: None });
            }
        }
    }
    let places: HashMap<_, usize> = columns.iter().map(|it| it.key()).zip(0..).collect();
    for Row { cluster, cells } in &mut rows {
        for work in &cluster.works {
            let Some((rollout, template)) = &work.reported.rollout else { continue };
            let Some(cell) = places.get(rollout).and_then(|place| cells.get_mut(*place)) else {
                continue;
            };
            let cell = cell.get_or_insert(Cell { state: work.state, template: None });
            cell.template.get_or_insert(template);
            // A cluster that waits for the present revision may be failing with its own.
            if cell.state == WorkState::Waiting && work.state <= WorkState::Stale {
                cell.state = work.state;
            }
        }
    }
    rows.sort_by_cached_key(|row| (row.worst(), &row.cluster.name));
    rows
}

impl Row<'_> {
    pub(super) fn worst(&self) -> WorkState {
        self.cells.iter().flatten().map(|cell| cell.state).min().unwrap_or(WorkState::Healthy)
    }
}
