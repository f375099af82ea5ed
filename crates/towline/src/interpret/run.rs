//! `interpret --operation`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use towline_api::interpreter::{Operation, ResourceInterpreterCustomization, TypeName};
use towline_kinds::interpreter::{Interpreter, scripts_for};

use crate::{
    documents,
    output::{print_yaml, say},
};

#[derive(clap::Args)]
pub(super) struct Inputs {
    /// The object as the hub has it
    #[arg(long, value_name = "FILE", requires = "operation")]
    desired_file: Option<PathBuf>,
    /// The object as a cluster has it
    #[arg(long, value_name = "FILE", requires = "operation")]
    observed_file: Option<PathBuf>,
    /// For AggregateStatus: entries of a binding's status.aggregatedStatus, as a list or as documents
    #[arg(long, value_name = "FILE", requires = "operation")]
    status_file: Option<PathBuf>,
    /// For ReviseReplica: the cluster's share
    #[arg(long, value_name = "COUNT", requires = "operation")]
    desired_replica: Option<u32>,
}

pub(super) fn run(
    customizations: &[ResourceInterpreterCustomization],
    operation: Operation,
    inputs: &Inputs,
    as_json: bool,
) -> Result<()> {
    let desired = inputs.desired_file.as_deref().map(one_object).transpose()?;
    let observed = inputs.observed_file.as_deref().map(one_object).transpose()?;
    let (object, observed) = match (desired, observed) {
        (Some(desired), Some(observed)) if operation == Operation::Retain => (desired, observed),
        _ if operation == Operation::Retain => {
            bail!("Retain needs --desired-file and --observed-file")
        }
        (Some(only), None) | (None, Some(only)) => (only, Value::Null),
        _ => bail!("{operation} needs either --desired-file or --observed-file, and not both"),
    };
    let kind = TypeName::of(&object);
    let interpreter = Interpreter::patient(scripts_for(customizations, &kind));
    let results =
        results(&interpreter, operation, object, &observed, inputs)?.with_context(|| {
            format!("no customization has a script {} for {kind}", operation.function())
        })?;
    if as_json {
        let named = results.into_iter().map(|(name, value)| (name.to_owned(), value));
        return say!("{:#}", Value::from(named.collect::<Map<_, _>>()));
    }
    let count = results.len();
    for ((name, value), number) in results.into_iter().zip(1..) {
        say!("# [{number}/{count}] {name}:")?;
        print_yaml([value])?;
    }
    Ok(())
}

/// Each result has the name that Karmada gives it. Returns `None` if there is no script.
fn results(
    interpreter: &Interpreter,
    operation: Operation,
    mut object: Value,
    observed: &Value,
    inputs: &Inputs,
) -> Result<Option<Vec<(&'static str, Value)>>> {
    if !interpreter.has(operation) {
        return Ok(None);
    }
    let result = match operation {
        Operation::InterpretReplica => {
            let found = interpreter.replicas(&object).transpose()?;
            return Ok(found.map(|(count, needs)| {
                vec![("replica", count.into()), ("requires", json!(needs.to_stored()))]
            }));
        }
        Operation::InterpretComponent => {
            ("components", json!(interpreter.components(&object).transpose()?))
        }
        Operation::ReviseReplica => {
            let share = inputs.desired_replica.context("ReviseReplica needs --desired-replica")?;
            interpreter.set_share(&mut object, share, None)?;
            ("revised", object)
        }
        Operation::InterpretDependency => {
            ("dependencies", json!(interpreter.dependencies(&object)?))
        }
        Operation::AggregateStatus => {
            let items = inputs.status_file.as_deref().map(items).transpose()?.unwrap_or_default();
            ("aggregatedStatus", json!(interpreter.aggregate(&object, &items).transpose()?))
        }
        Operation::Retain => {
            ("retained", json!(interpreter.retain(&object, observed).transpose()?))
        }
        Operation::InterpretStatus => {
            ("status", json!(interpreter.reflected_status(&object).transpose()?))
        }
        Operation::InterpretHealth => {
            ("healthy", json!(interpreter.is_healthy(&object).transpose()?))
        }
    };
    Ok(Some(vec![result]))
}

fn one_object(path: &Path) -> Result<Value> {
    let mut objects = documents::read(path)?;
    let file = path.display();
    ensure!(objects.len() == 1, "{file} holds {} objects, and must hold one", objects.len());
    let object = objects.remove(0);
    let is_typed = object["apiVersion"].is_string() && object["kind"].is_string();
    ensure!(is_typed, "the object in {file} needs apiVersion and kind");
    Ok(object)
}

fn items(path: &Path) -> Result<Value> {
    let mut items = Vec::new();
    for document in documents::read(path)? {
        match document {
            Value::Array(listed) => items.extend(listed),
            item => items.push(item),
        }
    }
    for item in &mut items {
        let fields = item.as_object_mut();
        let fields =
            fields.with_context(|| format!("an entry in {} has no fields", path.display()))?;
        fields.entry("clusterName").or_insert("".into());
    }
    Ok(items.into())
}
