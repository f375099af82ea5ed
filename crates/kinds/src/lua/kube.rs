//! The module that `require("kube")` gives a script.

use mlua::{Error, Lua, Result, Table, Variadic};
use serde_json::{Value, json};
use towline_api::{Amount, requirements::Requirements};

use super::json::{Hints, from_lua, to_lua};
use crate::dependencies;

pub(super) fn module(lua: &Lua) -> Result<Table> {
    lua.create_table_from([
        ("resourceAdd", lua.create_function(resource_add)?),
        ("getResourceQuantity", lua.create_function(resource_quantity)?),
        ("accuratePodRequirements", lua.create_function(pod_requirements)?),
        ("getPodDependencies", lua.create_function(pod_dependencies)?),
    ])
}

fn resource_add(_: &Lua, quantities: Variadic<mlua::Value>) -> Result<String> {
    let mut sum = Amount::default();
    for quantity in quantities.iter() {
        sum = sum.plus(amount(quantity)?);
    }
    Ok(sum.to_string())
}

fn resource_quantity(_: &Lua, quantity: mlua::Value) -> Result<f64> {
    let number = amount(&quantity)?.approximate();
    if number < 0.0 { Err(Error::runtime("a quantity is negative")) } else { Ok(number) }
}

fn amount(quantity: &mlua::Value) -> Result<Amount> {
    let text = match quantity {
        mlua::Value::Nil => return Ok(Amount::default()),
        mlua::Value::String(text) => text.to_string_lossy(),
        // Karmada refuses a number, though a manifest may well say `cpu: 2`.
        mlua::Value::Integer(_) | mlua::Value::Number(_) => quantity.to_string()?,
        other => return Err(Error::runtime(format!("a {} is no quantity", other.type_name()))),
    };
    text.parse().map_err(|_| Error::runtime(format!("{text:?} is no quantity")))
}

fn pod_requirements(lua: &Lua, template: Option<Table>) -> Result<mlua::Value> {
    let mut requirements = Requirements::of_pod(&pod_spec(template)?);
    requirements.resource_limits.clear();
    to_lua(lua, &json!(requirements.to_stored()))
}

fn pod_dependencies(
    lua: &Lua,
    (template, namespace): (Option<Table>, Option<String>),
) -> Result<mlua::Value> {
    let namespace = namespace.as_deref().unwrap_or("default");
    let reference = |(kind, name)| json!({ "apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name });
    let spec = pod_spec(template)?;
    let all: Vec<_> = dependencies::of_pod(&spec).into_iter().map(reference).collect();
    if all.is_empty() { Ok(mlua::Nil) } else { to_lua(lua, &all.into()) }
}

fn pod_spec(template: Option<Table>) -> Result<Value> {
    let template =
        template.ok_or_else(|| Error::runtime("the pod template for a kube function is nil"))?;
    from_lua(&template.raw_get("spec")?, &mut Hints::default())
        .map_err(|_| Error::runtime("the pod template is not JSON"))
}
