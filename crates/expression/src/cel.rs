//! CEL with Kubernetes' libraries, within one budget for a group of expressions.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use kube_cel::{
    KubeCelExt,
    cel::{
        Context, ExecutionError, IdedExpr, Value, extractors::This, objects::Key, parser::Parser,
    },
};
use serde_json::Value as Json;

pub use crate::names::Variable;
use crate::{
    Error, MAX_NESTING, check_length,
    metering::{self, Meter},
    names::Checker,
};

/// The parser recurses deeply, with large frames. Only the pages that it touches are real.
const STACK_BYTES: usize = 256 << 20;

pub struct Evaluator<'a> {
    context: Context<'a>,
    meter: Meter,
}

pub struct Program(IdedExpr);

/// What `scores()` answers, by name.
#[derive(Clone, Default)]
pub struct ScoreTable(Arc<Mutex<HashMap<String, Json>>>);

impl ScoreTable {
    pub fn set(&self, scores: HashMap<String, Json>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = scores;
    }
}

/// Runs `work` on a thread of its own, and blocks until it is done.
pub fn with_evaluator<T: Send>(
    work: impl FnOnce(&mut Evaluator<'_>) -> T + Send,
) -> Result<T, Error> {
    let evaluate = || {
        let mut context = Context::default().with_all();
        context.add_function("hasConditions", has_conditions);
        let meter = Meter::install(&mut context);
        work(&mut Evaluator { context, meter })
    };
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, evaluate);
        let thread = thread
            .map_err(|error| Error::Evaluation(format!("cannot start the interpreter: {error}")))?;
        thread
            .join()
            .map_err(|_| Error::Evaluation("the interpreter failed on this expression".into()))
    })
}

impl Evaluator<'_> {
    pub fn set(&mut self, variable: &str, value: &Json) {
        self.context.add_variable_from_value(variable, convert(value));
    }

    pub fn boolean(&self, expression: &str) -> Result<bool, Error> {
        self.holds(&self.compile(expression, None)?)
    }

    /// Also refuses a name that can never resolve.
    pub fn compile_for(&self, source: &str, variable: &Variable<'_>) -> Result<Program, Error> {
        self.compile(source, Some(variable))
    }

    pub fn holds(&self, program: &Program) -> Result<bool, Error> {
        match self.run(program)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(Error::Evaluation(format!(
                "the result is of type {}, not bool",
                other.type_of()
            ))),
        }
    }

    /// Begins another group of expressions.
    pub fn renew_budget(&self) {
        self.meter.renew();
    }

    /// `text.parseJSON()`, and `cluster.scores(name)`, which answers from the returned table.
    pub fn add_placement_functions(&mut self) -> ScoreTable {
        let table = ScoreTable::default();
        let scores = table.clone();
        self.context.add_function("scores", move |_: This<Value>, name: Arc<String>| {
            let found =
                scores.0.lock().unwrap_or_else(PoisonError::into_inner).get(&*name).map(convert);
            found.ok_or(ExecutionError::NoSuchKey(name))
        });
        self.context.add_function("parseJSON", |This(text): This<Arc<String>>| {
            let parsed = serde_json::from_str(&text)
                .map_err(|error| ExecutionError::function_error("parseJSON", error))?;
            Ok::<_, ExecutionError>(convert_with(&parsed, |number| {
                Value::Float(number.as_f64().unwrap_or(f64::NAN))
            }))
        });
        table
    }

    pub fn text(&self, expression: &str) -> Result<String, Error> {
        match self.run(&self.compile(expression, None)?)? {
            Value::String(text) => Ok(text.to_string()),
            other => Err(Error::Evaluation(format!(
                "the result is of type {}, not string",
                other.type_of()
            ))),
        }
    }

    fn compile(&self, source: &str, variable: Option<&Variable<'_>>) -> Result<Program, Error> {
        check_length(source)?;
        self.meter.check()?;
        let parser =
            Parser::new().enable_optional_syntax(true).max_recursion_depth(MAX_NESTING as u16);
        let mut expression =
            parser.parse(source).map_err(|errors| match errors.errors.first() {
                Some(first) if first.msg.to_lowercase().contains("recursion") => Error::TooDeep,
                Some(first) => Error::Syntax(format!(
                    "{} (line {}, column {})",
                    first.msg, first.pos.0, first.pos.1
                )),
                None => Error::Syntax("it is not CEL".into()),
            })?;
        if let Some(variable) = variable {
            Checker { context: &self.context, variable }.check(&expression, &[], 0)?;
        }
        metering::instrument(&mut expression, 0)?;
        Ok(Program(expression))
    }

    fn run(&self, program: &Program) -> Result<Value, Error> {
        self.meter.check()?;
        let result = self.context.resolve(&program.0);
        self.meter.check()?;
        result.map_err(|error| Error::Evaluation(describe(&error)))
    }
}

/// Most errors print the values involved, which may be a Secret's.
fn describe(error: &kube_cel::cel::ExecutionError) -> String {
    use kube_cel::cel::ExecutionError::{FunctionError, NoSuchKey, UndeclaredReference};
    match error {
        NoSuchKey(key) => format!("no such key: {key}"),
        UndeclaredReference(name) => format!("undeclared reference to {name}"),
        FunctionError { function, .. } => format!("{function}() failed on its input"),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    }
}

/// The library's own conversion makes every positive number a `uint`; Kubernetes makes it an `int`.
fn convert(value: &Json) -> Value {
    convert_with(value, |number| {
        number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or(f64::NAN)), Value::Int)
    })
}

fn convert_with(value: &Json, number: fn(&serde_json::Number) -> Value) -> Value {
    match value {
        Json::Null => Value::Null,
        Json::Bool(holds) => Value::Bool(*holds),
        Json::Number(given) => number(given),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => {
            items.iter().map(|item| convert_with(item, number)).collect::<Vec<_>>().into()
        }
        Json::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), convert_with(field, number)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

fn has_conditions(status: Value) -> bool {
    let Value::Map(fields) = status else { return false };
    matches!(fields.map.get(&Key::from("conditions")), Some(Value::List(conditions)) if !conditions.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn boolean(expression: &str) -> Result<bool, Error> {
        let object = json!({
            "spec": {"replicas": 3, "memory": "1Gi", "password": "hunter2"},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        let evaluate = |evaluator: &mut Evaluator<'_>| {
            evaluator.set("object", &object);
            evaluator.boolean(expression)
        };
        with_evaluator(evaluate).expect(expression)
    }

    #[test]
    fn the_language_and_its_libraries_work() {
        for expression in [
            "object.spec.replicas - 1 == 2",
            "hasConditions(object.status) && !hasConditions(object.spec)",
            "object.status.conditions.filter(c, c.type == 'Ready').exists(c, c.status == 'True')",
            "has(object.spec.replicas) && !has(object.spec.other)",
            "object.?spec.?other.orValue(7) == 7",
            "quantity(object.spec.memory).isGreaterThan(quantity('1Mi'))",
            "'a,b'.split(',').join('-').replace('-', '+') == 'a+b'",
            "sets.contains([1, 2], [1]) && lists.range(3).size() == 3 && 'abc'.contains('b')",
            "object.?missing.deeper.orValue(7) == 7 && object.?spec.replicas.value() == 3",
            "object.missing == 1 || true",
        ] {
            assert_eq!(boolean(expression), Ok(true), "{expression}");
        }
    }

    #[test]
    fn a_name_that_can_never_resolve_is_found_before_any_run() {
        let checked = |source: &str| {
            let run = |evaluator: &mut Evaluator<'_>| {
                evaluator
                    .add_placement_functions()
                    .set([("load".into(), json!([{"name": "cpu", "value": 3}]))].into());
                evaluator.set("c", &json!({"spec": {"json": "{\"n\": [1]}", "v": "v1.31.2"}}));
                let has_field = |path: &[&str]| path[0] == "spec" && path.last() != Some(&"typo");
                evaluator
                    .compile_for(source, &Variable { name: "c", has_field: &has_field })
                    .map(|program| evaluator.holds(&program))
            };
            with_evaluator(run).unwrap().map_err(|error| error.to_string())
        };
        for source in [
            "c.scores('load').filter(s, s.name == 'cpu').all(s, s.value == 3)",
            "c.spec.json.parseJSON().n[0] == 1.0 && c.spec.json.parseJSON().n[0] == 1 && 1 in c.spec.json.parseJSON().n && 1.5 != 1",
            "semver(c.spec.v, true).isGreaterThan(semver('1.30.0')) && c.spec.v.matches('^v1') && c.spec.v.startsWith('v')",
            "!has(c.spec.typo) && c.?other.orValue(1) == 1 && size([1].map(ip, ip)) == 1 && [1].exists_one(c, c == 1)",
            "sets.contains([1], [1]) && ip('10.0.0.1').family() == 4 && cidr('10.0.0.0/8').containsIP('10.0.0.1')",
            "int('1') == 1 && string(1) == '1' && double(1) == 1.0 && timestamp('2030-01-01T00:00:00Z').getFullYear() == 2030",
            "optional.of(1).hasValue() && url('https://a/b').getHost() == 'a' && !format.dns1123Label().validate('a').hasValue()",
            "[2, 1].max() == 2 && 'a1'.find('[0-9]') == '1' && duration('1m') > duration('1s') && 'A'.lowerAscii() in ['a']",
        ] {
            assert_eq!(checked(source), Ok(Ok(true)), "{source}");
        }
        for (source, problem) in [
            ("cc.spec", "undeclared reference to cc"),
            ("[1].all(x, true) && x", "undeclared reference to x"),
            ("c.spec.v.startWith('v')", "undeclared reference to startWith()"),
            ("c.spec.typo.deeper == 1", "c has no field spec.typo"),
        ] {
            assert_eq!(checked(source), Err(problem.into()));
        }
        assert!(
            checked("c.scores('absent').size() > 0").unwrap().is_err()
                && checked("'{'.parseJSON() == 1").unwrap().is_err()
        );
    }

    #[test]
    fn an_expression_cannot_take_unbounded_time_or_memory() {
        let digits = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
        for expression in [
            format!("{}true{} || true", format!("{digits}.all(x, ").repeat(12), ")".repeat(12)),
            format!("['{}']{}.size() > 0", "x".repeat(64), ".map(s, s + s + s + s)".repeat(25)),
            format!("[1]{}.size() > 0", ".map(s, [s, s, s, s])".repeat(25)),
            "lists.range(9000000000).size() > 0".into(),
            format!(
                "'{0}'{1} == ''",
                "x".repeat(200),
                format!(".replace('x', '{}')", "x".repeat(200)).repeat(6)
            ),
        ] {
            assert!(matches!(boolean(&expression), Err(Error::TooCostly(_))), "{expression}");
        }
        assert_eq!(boolean(&"1 + ".repeat(3000)), Err(Error::TooLong));
        assert_eq!(boolean(&format!("{}1 > 0", "1+".repeat(4000))), Err(Error::TooDeep));
        assert_eq!(
            boolean(&format!("{}true{}", "(".repeat(4000), ")".repeat(4000))),
            Err(Error::TooDeep)
        );
    }

    #[test]
    fn a_mistake_is_an_error_that_quotes_no_value() {
        for expression in [
            "",
            "object.",
            "A{b: 1}",
            "1",
            "object.spec.password + 1 == 2",
            "int(object.spec.password) > 0",
            "1 / 0 == 1",
            "object.spec.replicas.x",
            "object.missing",
        ] {
            let error = boolean(expression).unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    proptest! {
        #[test]
        fn nothing_that_users_type_stops_the_interpreter(text in r#"(object|\.spec|\.|\?|\[|\]|\(|\)|\{|\}|:|,|==|-|!|1|'|'a'|\\|size|\.all\(x,|é| ){0,8}"#) {
            let evaluate = |evaluator: &mut Evaluator<'_>| evaluator.boolean(&text);
            prop_assert!(with_evaluator(evaluate).is_ok());
        }
    }
}
