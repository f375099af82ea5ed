//! A Placement's CEL expressions. They run on a thread of their own, and each answer is kept until
//! its cluster changes, so a costly one holds up nothing else.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use kube::CustomResourceExt;
use serde_json::{Value, json};
use towline_api::{
    cluster::ManagedCluster,
    placement::{PlacementSpec, Scores},
};
use towline_expression::{
    Error,
    cel::{Evaluator, Program, Variable, with_evaluator},
};
use towline_schedule::placement::{Rules, name};

const VARIABLE: &str = "managedCluster";
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// This many over the limit, with no success, and it is the expression's fault and not a cluster's.
const MAX_TOO_COSTLY: usize = 3;
const METADATA: &str = "name generateName namespace selfLink uid resourceVersion generation creationTimestamp deletionTimestamp \
    deletionGracePeriodSeconds labels annotations ownerReferences finalizers managedFields";

/// A cluster's AddOnPlacementScores, by name.
pub(super) type ScoreSheet = BTreeMap<String, Arc<Scores>>;

/// The answers for one version of a spec.
#[derive(Default)]
pub(super) struct Answers {
    expressions: Vec<Vec<String>>,
    /// What is wrong with them, once they have been looked at.
    verdict: Option<Result<(), String>>,
    by_cluster: HashMap<String, Answer>,
}

struct Answer {
    cluster: Arc<ManagedCluster>,
    scores: ScoreSheet,
    /// By predicate. Nothing where it has not been asked.
    results: BTreeMap<usize, Option<Result<bool, Error>>>,
}

pub(super) fn are_used(spec: &PlacementSpec) -> bool {
    spec.predicates.iter().any(|predicate| {
        !predicate.required_cluster_selector.cel_selector.cel_expressions.is_empty()
    })
}

pub(super) fn read_scores(spec: &PlacementSpec) -> bool {
    let mut all = spec
        .predicates
        .iter()
        .flat_map(|predicate| &predicate.required_cluster_selector.cel_selector.cel_expressions);
    all.any(|expression| expression.contains("scores"))
}

impl Answers {
    /// Answers all that `rules` asks of these clusters. Fails for a mistake in the expressions.
    pub(super) async fn update(
        &mut self,
        spec: &PlacementSpec,
        rules: &Rules<'_>,
        clusters: &[Arc<ManagedCluster>],
        scores_of: impl Fn(&str) -> ScoreSheet,
    ) -> Result<(), String> {
        let expressions: Vec<_> = spec
            .predicates
            .iter()
            .map(|p| p.required_cluster_selector.cel_selector.cel_expressions.clone())
            .collect();
        if expressions != self.expressions || !are_used(spec) {
            *self = Self {
                verdict: (!are_used(spec)).then_some(Ok(())),
                expressions: expressions.clone(),
                ..Self::default()
            };
        }
        self.verdict.clone().unwrap_or(Ok(()))?;
        let mut known = std::mem::take(&mut self.by_cluster);
        let mut open = Vec::new();
        let reads_scores = read_scores(spec);
        for cluster in clusters {
            let results: BTreeMap<_, _> =
                rules.questions(cluster).map(|predicate| (predicate, None)).collect();
            if results.is_empty() {
                continue;
            }
            let scores = if reads_scores { scores_of(name(cluster)) } else { ScoreSheet::new() };
            let is_current = |old: &Answer| {
                Arc::ptr_eq(&old.cluster, cluster)
                    && old.scores == scores
                    && old.results.keys().eq(results.keys())
            };
            match known.remove_entry(name(cluster)).filter(|(_, old)| is_current(old)) {
                Some((name, old)) => drop(self.by_cluster.insert(name, old)),
                None => open.push(Answer { cluster: cluster.clone(), scores, results }),
            }
        }
        if open.is_empty() && self.verdict.is_some() {
            return Ok(());
        }
        let has_succeeded = self.by_cluster.values().any(|answer| !answer.is_too_costly());
        let evaluate = move || {
            with_evaluator(|evaluator| answer_all(evaluator, &expressions, open, has_succeeded))
        };
        let answered = tokio::task::spawn_blocking(evaluate)
            .await
            .map_err(|error| error.to_string())?
            .map_err(|error| error.to_string())?;
        self.verdict = Some(answered.as_ref().map(drop).map_err(String::clone));
        self.by_cluster
            .extend(answered?.into_iter().map(|answer| (name(&answer.cluster).to_owned(), answer)));
        Ok(())
    }

    /// A refusal for cost may have come from a busy moment.
    pub(super) fn forgive(&mut self) {
        self.verdict.take_if(|verdict| verdict.is_err());
    }

    pub(super) fn hold(&self, cluster: &str, predicate: usize) -> bool {
        self.by_cluster.get(cluster).and_then(|answer| answer.results.get(&predicate))
            == Some(&Some(Ok(true)))
    }

    /// One of the errors, if no cluster has an answer.
    pub(super) fn error_of_all(&self) -> Option<&Error> {
        let mut results =
            self.by_cluster.values().flat_map(|answer| answer.results.values().flatten());
        results.try_fold(None, |first: Option<&Error>, result| {
            Some(first.or(Some(result.as_ref().err()?)))
        })?
    }

    pub(super) fn error(&self, cluster: &str) -> Option<&Error> {
        self.by_cluster
            .get(cluster)?
            .results
            .values()
            .flatten()
            .find_map(|result| result.as_ref().err())
    }
}

impl Answer {
    fn is_too_costly(&self) -> bool {
        self.results.values().any(|result| matches!(result, Some(Err(Error::TooCostly(_)))))
    }
}

fn answer_all(
    evaluator: &mut Evaluator<'_>,
    expressions: &[Vec<String>],
    mut open: Vec<Answer>,
    mut has_succeeded: bool,
) -> Result<Vec<Answer>, String> {
    let started = Instant::now();
    let scores = evaluator.add_placement_functions();
    let compile = |(index, sources): (usize, &Vec<String>)| {
        let variable = Variable { name: VARIABLE, has_field: &has_field };
        let programs = sources.iter().enumerate().map(|(at, source)| {
            evaluator
                .compile_for(source, &variable)
                .map_err(|error| format!("predicates[{index}]: celExpressions[{at}]: {error}"))
        });
        programs.collect::<Result<Vec<Program>, _>>()
    };
    let programs: Vec<_> = expressions.iter().enumerate().map(compile).collect::<Result<_, _>>()?;
    let total = open.len();
    for (done, answer) in open.iter_mut().enumerate() {
        evaluator.set(VARIABLE, &json!(answer.cluster));
        scores.set(
            answer.scores.iter().map(|(name, sheet)| (name.clone(), json!(sheet.scores))).collect(),
        );
        for (predicate, result) in &mut answer.results {
            evaluator.renew_budget();
            let mut outcomes = programs
                .get(*predicate)
                .into_iter()
                .flatten()
                .map(|program| evaluator.holds(program));
            *result = Some(outcomes.find(|outcome| *outcome != Ok(true)).unwrap_or(Ok(true)));
        }
        has_succeeded |= !answer.is_too_costly();
        if !has_succeeded && done + 1 >= MAX_TOO_COSTLY.min(total) {
            return Err("its CEL expressions are over the cost limit for every cluster".into());
        }
        if started.elapsed() > TIME_LIMIT {
            return Err(format!(
                "its CEL expressions took over the limit of {} s for the fleet",
                TIME_LIMIT.as_secs()
            ));
        }
    }
    Ok(open)
}

fn has_field(path: &[&str]) -> bool {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
        json!(ManagedCluster::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
    });
    match path {
        ["apiVersion" | "kind" | "metadata"] => true,
        ["metadata", field] => METADATA.split_whitespace().any(|known| known == *field),
        _ => path.iter().fold(&*SCHEMA, |schema, field| &schema["properties"][field]).is_object(),
    }
}
