use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use towline_api::interpreter::{Operation, ResourceInterpreterCustomization};
use towline_control::json;

use super::{
    check,
    run::{self, Inputs},
};
use crate::documents;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("task").required(true))]
pub(crate) struct Args {
    /// A file or folder with ResourceInterpreterCustomizations. `-` is standard input
    #[arg(long, short, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,
    /// Compile each script, and see that it defines its function
    #[arg(long, group = "task")]
    check: bool,
    /// Run one script: InterpretReplica, InterpretComponent, ReviseReplica, InterpretDependency, AggregateStatus, Retain, InterpretStatus or InterpretHealth
    #[arg(long, group = "task", value_name = "NAME", value_parser = operation)]
    operation: Option<Operation>,
    #[command(flatten)]
    inputs: Inputs,
    /// The form of the output
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

fn operation(name: &str) -> Result<Operation> {
    let is_meant = |operation: &Operation| {
        [&operation.to_string(), operation.function()]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(name))
    };
    Operation::ALL.into_iter().find(is_meant).with_context(|| {
        format!("expected one of {}", Operation::ALL.map(|it| it.to_string()).join(", "))
    })
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let customizations = self.customizations()?;
        let as_json = self.output == Format::Json;
        match self.operation {
            Some(operation) => run::run(&customizations, operation, &self.inputs, as_json),
            None => check::run(&customizations, as_json),
        }
    }

    /// Objects of other kinds are passed over, so that a folder of manifests can be given.
    fn customizations(&self) -> Result<Vec<ResourceInterpreterCustomization>> {
        let mut all = Vec::new();
        for path in &self.filename {
            let mut objects = documents::read(path)?;
            objects.retain(|object| object["kind"] == "ResourceInterpreterCustomization");
            for object in objects {
                let title = format!("{}: {}", path.display(), json::metadata(&object, "name"));
                let mut unknown = Vec::new();
                let read = serde_ignored::deserialize(json::without_nulls(object), |field| {
                    unknown.push(field.to_string().replace(".?", ""));
                });
                unknown.retain(|field| field.starts_with("spec."));
                ensure!(unknown.is_empty(), "{title} has no field {}", unknown.join(", "));
                all.push(read.with_context(|| format!("{title} cannot be read"))?);
            }
        }
        ensure!(!all.is_empty(), "the input holds no ResourceInterpreterCustomization");
        Ok(all)
    }
}
