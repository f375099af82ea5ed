//! Answers each question about an object from the first source that has an answer: a user's script,
//! our rule for a third party's kind, or the table of Kubernetes' own kinds.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_api::{
    interpreter::{Operation, ResourceInterpreterCustomization, Script, Scripts, TypeName},
    json_limits::stored_size,
    requirements::{Component, Requirements},
    work_extension::{MAX_REFLECTED_BYTES, Reflection},
};

use crate::{
    Kind,
    dependencies::{self, Dependency},
    health::{Health, State},
    lua::{self, Call, ScriptError},
    third_party::Rule,
    workload,
};

const MAX_DEPENDENCIES: usize = 1000;

#[derive(Default)]
pub struct Interpreter {
    scripts: Scripts,
    is_patient: bool,
    is_waiting: AtomicBool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the script {} of ResourceInterpreterCustomization {customization} {cause}", operation.function())]
#[non_exhaustive]
pub struct ScriptFailure {
    pub operation: Operation,
    pub customization: String,
    pub cause: ScriptError,
}

/// What the scheduler needs to know of an object.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    /// It is `None` for a kind that goes whole to each cluster.
    pub replicas: Option<u32>,
    pub requirements: Requirements,
    /// An object that has any counts as one replica, which needs what they all do.
    pub components: Vec<Component>,
    /// Nothing says how to give a copy fewer replicas than the template has.
    pub is_whole: bool,
}

/// For each operation, the script of the first customization by name. All count for dependencies.
pub fn scripts_for<'a>(
    customizations: impl IntoIterator<Item = &'a ResourceInterpreterCustomization>,
    kind: &TypeName,
) -> Scripts {
    let mut own: Vec<_> = customizations.into_iter().filter(|it| it.spec.target == *kind).collect();
    own.sort_by_key(|customization| &customization.metadata.name);
    let mut scripts = Scripts::new();
    for customization in own {
        for operation in Operation::ALL {
            let Some(text) = customization.spec.customizations.script(operation) else { continue };
            let known = scripts.entry(operation).or_default();
            if known.is_empty() || operation == Operation::InterpretDependency {
                let name = customization.metadata.name.clone().unwrap_or_default();
                known.push(Script { customization: name, text: text.clone() });
            }
        }
    }
    scripts
}

impl Interpreter {
    /// A slow script goes on in the background. See [`Self::is_waiting`].
    pub fn new(scripts: Scripts) -> Self {
        Self { scripts, ..Self::default() }
    }

    /// It waits for slow scripts, as a command can and a controller must not.
    pub fn patient(scripts: Scripts) -> Self {
        Self { scripts, is_patient: true, ..Self::default() }
    }

    pub fn scripts(&self) -> &Scripts {
        &self.scripts
    }

    pub fn has(&self, operation: Operation) -> bool {
        self.scripts.contains_key(&operation)
    }

    /// Whether some call failed only because its script has not ended. The caller should ask again.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Relaxed)
    }

    pub fn workload(&self, object: &Value) -> Result<Workload, ScriptFailure> {
        let components = self.components(object).transpose()?.unwrap_or_default();
        if !components.is_empty() {
            let requirements = Requirements::of_components(&components);
            return Ok(Workload { replicas: Some(1), requirements, components, is_whole: true });
        }
        let rule = Rule::of(object);
        let (replicas, requirements) = match self.replicas(object).transpose()? {
            Some((replicas, requirements)) => (Some(replicas), requirements),
            None => {
                let own = || object.pointer(workload::pod_spec(object)?);
                let pod = rule.map_or_else(own, |rule| rule.pod_spec(object));
                let replicas =
                    rule.map_or_else(|| workload::replicas(object), |rule| rule.replicas(object));
                (replicas, pod.map(Requirements::of_pod).unwrap_or_default())
            }
        };
        let can_revise = self.has(Operation::ReviseReplica)
            || Kind::of(object).pod_spec.is_some()
            || rule.is_some_and(Rule::is_divisible);
        let is_whole = replicas.is_some() && !can_revise;
        Ok(Workload { replicas, requirements, components, is_whole })
    }

    /// Sets one cluster's share of the replicas, and of a Job's completions.
    pub fn set_share(
        &self,
        object: &mut Value,
        replicas: u32,
        completions: Option<u32>,
    ) -> Result<(), ScriptFailure> {
        let arguments = [&*object, &replicas.into()];
        let read = |[revised, _]: [Value; 2]| same_object(object, revised);
        if let Some(revised) = self.run(Operation::ReviseReplica, &arguments, read) {
            *object = revised?;
        } else if let Some(rule) = Rule::of(object) {
            rule.set_share(object, replicas);
        } else {
            workload::set_share(object, replicas, completions);
        }
        Ok(())
    }

    pub fn dependencies(&self, object: &Value) -> Result<BTreeSet<Dependency>, ScriptFailure> {
        let Some(scripts) = self.scripts.get(&Operation::InterpretDependency) else {
            let core = |(kind, name)| Dependency::named("v1", kind, name);
            let built_in = || dependencies::of(object).into_iter().map(core).collect();
            return Ok(Rule::of(object).map_or_else(built_in, |rule| rule.dependencies(object)));
        };
        let read = |[found, _]: [Value; 2]| {
            let found: Vec<Dependency> = list(found, "dependencies")?;
            if found.len() > MAX_DEPENDENCIES {
                return Err(bad(format!("over the limit of {MAX_DEPENDENCIES} dependencies")));
            }
            match found.iter().find_map(Dependency::mistake) {
                Some(mistake) => Err(bad(format!("a dependency {mistake}"))),
                None => Ok(found),
            }
        };
        let mut all = BTreeSet::new();
        for script in scripts {
            all.extend(self.run_one(script, Operation::InterpretDependency, &[object], read)?);
        }
        Ok(all)
    }

    /// Returns `None` for an object that has no health to speak of.
    pub fn health(&self, object: &Value) -> Option<Health> {
        let Some(verdict) = self.is_healthy(object) else { return Health::of(object) };
        let name = &self.scripts.get(&Operation::InterpretHealth)?.first()?.customization;
        let says = |what| {
            format!("The script of ResourceInterpreterCustomization {name} says that it is {what}.")
        };
        Some(match verdict {
            Ok(true) => Health::new(State::Healthy, &says("healthy")),
            // A script cannot tell a failure from a wait, but the kind's own rule may know the cause.
            Ok(false) => match Health::of(object).filter(|own| own.state != State::Healthy) {
                Some(own) => {
                    Health::new(own.state, &format!("{} {}", says("not healthy"), own.reason))
                }
                None => Health::new(State::Progressing, &says("not healthy")),
            },
            Err(failure) => {
                Health::new(State::Unknown, &format!("Its health is unknown: {failure}."))
            }
        })
    }

    /// The status to report: what the script makes of the object, or else its whole status.
    pub fn reflect(&self, object: &Value) -> Reflection {
        let status = match self.reflected_status(object) {
            Some(Ok(status)) => status,
            Some(Err(failure)) => return Reflection::failed(failure),
            None => object["status"].clone(),
        };
        if stored_size(&status) > MAX_REFLECTED_BYTES {
            return Reflection::failed(format_args!(
                "its status is over the limit of {} KiB; a statusReflection script can choose a part",
                MAX_REFLECTED_BYTES >> 10
            ));
        }
        Reflection::of(status)
    }

    // Each of the rest runs one script, and returns `None` if there is none.

    pub fn replicas(&self, object: &Value) -> Option<Result<(u32, Requirements), ScriptFailure>> {
        self.run(Operation::InterpretReplica, &[object], |[count, requirements]| {
            let in_range = count.as_f64().filter(|count| (0.0..=i32::MAX.into()).contains(count));
            let whole = in_range.filter(|count| count.fract() == 0.0);
            let count = whole.ok_or_else(|| expected("a whole number of replicas", &count))?;
            let requirements: Option<_> = typed(requirements, "requirements")?;
            let requirements = requirements.unwrap_or_default();
            check_requests(&requirements)?;
            Ok((count as u32, requirements))
        })
    }

    pub fn components(&self, object: &Value) -> Option<Result<Vec<Component>, ScriptFailure>> {
        self.run(Operation::InterpretComponent, &[object], |[found, _]| {
            let mut components: Vec<Component> = list(found, "components")?;
            components.iter().try_for_each(|it| check_requests(&it.replica_requirements))?;
            // Lua goes through a map in no fixed order.
            components.sort_by(|one, other| one.name.cmp(&other.name));
            Ok(components)
        })
    }

    /// Returns the template with its new status. `items` are the entries of its binding's
    /// status, or null if it has none.
    pub fn aggregate(
        &self,
        template: &Value,
        items: &Value,
    ) -> Option<Result<Value, ScriptFailure>> {
        self.run(Operation::AggregateStatus, &[template, items], |[summed, _]| map(summed))
    }

    pub fn retain(
        &self,
        desired: &Value,
        observed: &Value,
    ) -> Option<Result<Value, ScriptFailure>> {
        self.run(Operation::Retain, &[desired, observed], |[kept, _]| same_object(desired, kept))
    }

    pub fn reflected_status(&self, object: &Value) -> Option<Result<Value, ScriptFailure>> {
        self.run(Operation::InterpretStatus, &[object], |[status, _]| map(status))
    }

    pub fn is_healthy(&self, object: &Value) -> Option<Result<bool, ScriptFailure>> {
        self.run(Operation::InterpretHealth, &[object], |[verdict, _]| {
            verdict.as_bool().ok_or_else(|| expected("true or false", &verdict))
        })
    }

    fn run<T>(
        &self,
        operation: Operation,
        arguments: &[&Value],
        read: impl FnOnce([Value; 2]) -> Result<T, ScriptError>,
    ) -> Option<Result<T, ScriptFailure>> {
        Some(self.run_one(self.scripts.get(&operation)?.first()?, operation, arguments, read))
    }

    fn run_one<T>(
        &self,
        script: &Script,
        operation: Operation,
        arguments: &[&Value],
        read: impl FnOnce([Value; 2]) -> Result<T, ScriptError>,
    ) -> Result<T, ScriptFailure> {
        let call = Call { script: &script.text, operation, arguments };
        let results = if self.is_patient { lua::call(call) } else { lua::call_briefly(call) };
        if results == Err(ScriptError::Running) {
            self.is_waiting.store(true, Relaxed);
        }
        let customization = script.customization.clone();
        results.and_then(read).map_err(|cause| ScriptFailure { operation, customization, cause })
    }
}

fn bad(what: String) -> ScriptError {
    ScriptError::BadResult(what)
}

/// It names the type and not the value, which may come from a Secret.
fn expected(wanted: &str, found: &Value) -> ScriptError {
    let found = match found {
        Value::Null => "nil".to_owned(),
        Value::Bool(_) | Value::Number(_) => found.to_string(),
        Value::String(_) => "text".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a table".into(),
    };
    bad(format!("{found} in place of {wanted}"))
}

fn map(value: Value) -> Result<Value, ScriptError> {
    if value.is_object() { Ok(value) } else { Err(expected("a table of fields", &value)) }
}

fn same_object(given: &Value, returned: Value) -> Result<Value, ScriptError> {
    let returned = map(returned)?;
    let identity = ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"];
    match identity.into_iter().find(|field| given.pointer(field) != returned.pointer(field)) {
        Some(field) => Err(bad(format!("an object with another {field}"))),
        None => Ok(returned),
    }
}

/// Nil and an empty table are both an empty list.
fn list<T: DeserializeOwned>(value: Value, what: &str) -> Result<Vec<T>, ScriptError> {
    let is_empty = value.is_null() || value.as_object().is_some_and(|fields| fields.is_empty());
    if is_empty { Ok(Vec::new()) } else { typed(value, what) }
}

/// A misspelt field would otherwise count as a request for nothing, so it is refused.
fn typed<T: DeserializeOwned>(value: Value, what: &str) -> Result<T, ScriptError> {
    let mut unknown = None;
    let read = serde_ignored::deserialize(value, |path| {
        if let serde_ignored::Path::Map { key, .. } = path {
            unknown = Some(key);
        }
    });
    let read = read.map_err(|error| bad(format!("malformed {what}: {error}")))?;
    match unknown {
        Some(field) => Err(bad(format!("{what} with the unknown field {field:?}"))),
        None => Ok(read),
    }
}

fn check_requests(requirements: &Requirements) -> Result<(), ScriptError> {
    match requirements.malformed_request() {
        Some(resource) => Err(bad(format!("a request for {resource} that is no quantity"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// Each customization is a name, an entry and a script, for a CloneSet.
    fn interpreter(given: &[(&str, &str, &str)]) -> Interpreter {
        let target = TypeName::of(&clone_set());
        let customization = |&(name, entry, script): &(&str, &str, &str)| {
            let spec =
                json!({ "target": target, "customizations": { entry: { "luaScript": script } } });
            from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap()
        };
        let all: Vec<_> = given.iter().map(customization).collect();
        Interpreter::patient(scripts_for(&all, &target))
    }

    fn clone_set() -> Value {
        let pod = json!({ "serviceAccountName": "web" });
        json!({ "apiVersion": "apps.kruise.io/v1alpha1", "kind": "CloneSet", "metadata": { "name": "a" }, "spec": { "replicas": 4, "template": { "spec": pod } } })
    }

    #[test]
    fn a_script_replaces_only_its_own_operation_and_the_first_name_wins() {
        let healthy = |verdict| format!("function InterpretHealth() return {verdict} end");
        let interpreter = interpreter(&[
            ("b", "healthInterpretation", &healthy(false)),
            ("a", "healthInterpretation", &healthy(true)),
        ]);
        assert_eq!(interpreter.health(&clone_set()).unwrap().state, State::Healthy);
        assert_eq!(interpreter.workload(&clone_set()).unwrap().replicas, Some(4));
        let account = Dependency::named("v1", "ServiceAccount", "web");
        assert_eq!(interpreter.dependencies(&clone_set()), Ok([account].into()));
    }

    #[test]
    fn every_customizations_dependencies_count() {
        let naming = |name| {
            format!(
                "function GetDependencies() return {{{{apiVersion = 'v1', kind = 'Secret', name = '{name}'}}}} end"
            )
        };
        let interpreter = interpreter(&[
            ("a", "dependencyInterpretation", &naming("one")),
            ("b", "dependencyInterpretation", &naming("two")),
            ("c", "dependencyInterpretation", "function GetDependencies() end"),
        ]);
        let expected = ["one", "two"].map(|name| Dependency::named("v1", "Secret", name));
        assert_eq!(interpreter.dependencies(&clone_set()), Ok(expected.into()));
    }

    #[test]
    fn a_wrong_result_is_a_failure_that_names_the_script() {
        let failure = |entry, script| {
            let interpreter = interpreter(&[("mine", entry, script)]);
            let workload = interpreter.workload(&clone_set()).map(drop);
            let revised = interpreter.set_share(&mut clone_set(), 1, None);
            workload.and(revised).unwrap_err().to_string()
        };
        assert_eq!(
            failure("replicaResource", "function GetReplicas() end"),
            "the script GetReplicas of ResourceInterpreterCustomization mine returned nil in place of a whole number of replicas"
        );
        let fraction = "function GetReplicas() return 2.5 end";
        assert!(failure("replicaResource", fraction).contains("returned 2.5 in place of a whole"));
        let misspelt = "function GetReplicas() return 1, {resourceRequests = {cpu = 1}} end";
        assert!(failure("replicaResource", misspelt).ends_with(r#"field "resourceRequests""#));
        let nested = "function GetComponents() return {{replicaRequirements = {claim = 1}}} end";
        assert!(failure("componentResource", nested).ends_with(r#"field "claim""#));
        let renaming = "function ReviseReplica(obj) obj.metadata.name = 'b' return obj end";
        assert!(failure("replicaRevision", renaming).ends_with("with another /metadata/name"));
        let vague = "function GetReplicas() return 1, {resourceRequest = {cpu = 'lots'}} end";
        assert!(failure("replicaResource", vague).ends_with("for cpu that is no quantity"));
    }
}
