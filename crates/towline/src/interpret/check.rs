//! `interpret --check`.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;
use towline_api::interpreter::{Operation, ResourceInterpreterCustomization, TypeName};
use towline_kinds::{interpreter::scripts_for, lua};

use crate::output::{say, table};

#[derive(Serialize)]
struct Checked<'a> {
    customization: String,
    target: &'a TypeName,
    operation: Operation,
    result: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
}

pub(super) fn run(all: &[ResourceInterpreterCustomization], as_json: bool) -> Result<()> {
    let checked: Vec<_> = all.iter().flat_map(|one| check(one, all)).collect();
    if as_json {
        say!("{:#}", json!(checked))?;
    } else {
        let row = |it: &Checked<'_>| {
            let operation = it.operation.to_string();
            vec![it.customization.clone(), operation, it.result.into(), it.message.clone()]
        };
        say!("{}", table(&["NAME", "OPERATION", "RESULT", "MESSAGE"], checked.iter().map(row)))?;
    }
    let errors = checked.iter().filter(|it| !it.message.is_empty()).count();
    ensure!(errors == 0, "{errors} script(s) cannot be used");
    Ok(())
}

fn check<'a>(
    customization: &'a ResourceInterpreterCustomization,
    all: &[ResourceInterpreterCustomization],
) -> [Checked<'a>; 8] {
    let name = customization.name_any();
    let target = &customization.spec.target;
    let in_force = scripts_for(all, target);
    Operation::ALL.map(|operation| {
        let script = customization.spec.customizations.script(operation);
        let winners = in_force.get(&operation).map_or(&[][..], Vec::as_slice);
        let is_used = winners.iter().any(|winner| winner.customization == name);
        let (result, message) = match script.map(|script| lua::check(script, operation, false)) {
            None => ("UNSET", String::new()),
            Some(Err(error)) => ("ERROR", format!("It {error}.")),
            Some(Ok(())) if !is_used && let Some(winner) = winners.first() => {
                ("ERROR", format!("It is not used, since {} has one too.", winner.customization))
            }
            Some(Ok(())) => ("PASS", String::new()),
        };
        Checked { customization: name.clone(), target, operation, result, message }
    })
}
