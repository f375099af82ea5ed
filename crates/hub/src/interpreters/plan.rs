//! The mistakes in a customization. Admission cannot find them, since it runs no Lua.

use towline_api::interpreter::{Operation, ResourceInterpreterCustomization};
use towline_kinds::{
    interpreter::scripts_for,
    lua::{self, ScriptError},
};

pub(crate) fn problems<'a>(
    customization: &ResourceInterpreterCustomization,
    all: impl IntoIterator<Item = &'a ResourceInterpreterCustomization>,
) -> Vec<String> {
    let in_force = scripts_for(all, &customization.spec.target);
    let name = customization.metadata.name.as_deref().unwrap_or_default();
    let mut problems = Vec::new();
    for operation in Operation::ALL {
        let Some(script) = customization.spec.customizations.script(operation) else { continue };
        let function = operation.function();
        match lua::check(script, operation, true) {
            // A slow start may yet end in time, and its objects will say if it doesn't.
            Ok(()) | Err(ScriptError::OutOfTime) => {}
            Err(error) => problems.push(format!("the script {function} {error}")),
        }
        let winners = in_force.get(&operation).map_or(&[][..], Vec::as_slice);
        if let Some(winner) = winners.first()
            && winners.iter().all(|winner| winner.customization != name)
        {
            let winner = &winner.customization;
            problems.push(format!("the script {function} is not used, since {winner} has one too"));
        }
    }
    problems
}
