use towline_api::{
    Conditions,
    binding::{ResourceBinding, TargetCluster},
};

/// Sentences about an object, and a table with a row for each cluster, rule or the like.
#[derive(Default)]
#[non_exhaustive]
pub struct Account {
    pub notes: Vec<String>,
    /// Each is one word in lower case.
    pub columns: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Account {
    pub(super) fn new(summary: String, columns: &[&'static str]) -> Self {
        Self { notes: vec![summary], columns: columns.to_vec(), rows: Vec::new() }
    }

    pub(super) fn add_conditions(&mut self, conditions: &Conditions) {
        if conditions.iter().next().is_none() {
            self.notes.push("The hub has not acted on it yet.".into());
        }
        for condition in conditions.iter() {
            let note = format!("{}: {}", condition.reason, condition.message);
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }

    pub(super) fn add_problems(&mut self, problems: Vec<String>) {
        self.notes.extend(problems.into_iter().map(|problem| format!("Problem: {problem}.")));
    }
}

/// A binding's clusters as one cell, each with its replicas if it has any.
pub(super) fn shares(binding: &ResourceBinding) -> String {
    let share = |it: &TargetCluster| match it.replicas {
        0 => it.name.clone(),
        replicas => format!("{}={replicas}", it.name),
    };
    binding.spec.clusters.iter().map(share).collect::<Vec<_>>().join(",")
}
