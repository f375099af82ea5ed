//! A cost limit for CEL, whose interpreter has none. Each part of an expression is wrapped in a
//! call that charges for the size of its result, which bounds both time and memory.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use kube_cel::cel::{
    Context, ExecutionError, Value,
    common::ast::{
        CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue,
        operators::{EQUALS, IN, INDEX, NOT_EQUALS, OPT_INDEX, OPT_SELECT},
    },
};

use crate::{Error, MAX_NESTING};

/// One unit for each value, and for each 16 bytes of text.
const MAX_COST: usize = 2_000_000;
/// For work that leaves nothing to measure, such as compiling regular expressions.
const MAX_TIME: Duration = Duration::from_secs(5);
/// No user can write these names.
const CHARGE: &str = "@charge";
const AT_MOST: &str = "@atMost";
const COMPARABLE: &str = "@comparable";

/// Functions whose work is not linear in their input, with the most that each operand may be, the
/// receiver first: a number's value, or a length.
const AMPLIFIERS: [(&str, &[i64]); 12] = [
    ("range", &[100_000, 100_000]),
    ("replace", &[65_536, 65_536, 256]),
    ("join", &[65_536, 256]),
    ("format", &[2048]),
    ("indexOf", &[65_536, 1024]),
    ("lastIndexOf", &[65_536, 1024]),
    ("matches", &[65_536, 1024]),
    ("find", &[65_536, 1024]),
    ("findAll", &[65_536, 1024]),
    ("distinct", &[2048]),
    ("equivalent", &[2048, 2048, 2048]),
    ("intersects", &[2048, 2048, 2048]),
];

/// What is left for a group of expressions.
#[derive(Clone)]
pub(crate) struct Meter(Arc<Mutex<Reading>>);

struct Reading {
    cost: usize,
    started: Instant,
    /// Kept, because `||` and `&&` swallow errors.
    exceeded: Option<String>,
}

impl Meter {
    pub(crate) fn install(context: &mut Context<'_>) -> Self {
        let meter = Self(Arc::new(Mutex::new(Reading {
            cost: 0,
            started: Instant::now(),
            exceeded: None,
        })));
        let (charging, bounding) = (meter.clone(), meter.clone());
        context.add_function(CHARGE, move |value: Value| {
            charging.charge(size(&value), None).map(|()| value)
        });
        context.add_function(AT_MOST, move |value: Value, limit: i64| {
            let excess = (extent(&value) > limit)
                .then(|| format!("{limit} for an operand of this function"));
            bounding.charge(0, excess).map(|()| value)
        });
        context.add_function(COMPARABLE, |value: Value| Ok::<_, ExecutionError>(comparable(value)));
        meter
    }

    fn charge(&self, cost: usize, excess: Option<String>) -> Result<(), ExecutionError> {
        let mut reading = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        reading.cost = reading.cost.saturating_add(cost);
        if reading.exceeded.is_none() {
            let cost = (reading.cost > MAX_COST).then(|| format!("{MAX_COST} units"));
            let time =
                (reading.started.elapsed() > MAX_TIME).then(|| format!("{} s", MAX_TIME.as_secs()));
            reading.exceeded = excess.or(cost).or(time);
        }
        reading
            .exceeded
            .as_ref()
            .map_or(Ok(()), |limit| Err(ExecutionError::function_error(CHARGE, limit)))
    }

    pub(crate) fn renew(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            Reading { cost: 0, started: Instant::now(), exceeded: None };
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let reading = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        reading.exceeded.clone().map_or(Ok(()), |limit| Err(Error::TooCostly(limit)))
    }
}

fn size(value: &Value) -> usize {
    1 + match value {
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(map) => map.map.values().map(|value| 1 + size(value)).sum(),
        Value::String(text) => text.len() / 16,
        Value::Bytes(bytes) => bytes.len() / 16,
        Value::Opaque(_) => <&kube_cel::cel::objects::OptionalValue>::try_from(value)
            .ok()
            .and_then(|o| o.value())
            .map_or(0, size),
        _ => 0,
    }
}

/// In CEL `1.0 == 1`, and `parseJSON` gives only doubles. The interpreter compares like types alone.
fn comparable(value: Value) -> Value {
    match value {
        Value::Float(number) if (number as i64) as f64 == number => Value::Int(number as i64),
        Value::UInt(number) => number.try_into().map_or(value, Value::Int),
        Value::List(items) => {
            Value::List(Arc::new(items.iter().cloned().map(comparable).collect()))
        }
        other => other,
    }
}

fn extent(value: &Value) -> i64 {
    let length = match value {
        Value::Int(number) => return *number,
        Value::List(items) => items.len(),
        Value::String(text) => text.len(),
        _ => 0,
    };
    length.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn instrument(node: &mut IdedExpr, depth: usize) -> Result<(), Error> {
    if depth > MAX_NESTING {
        return Err(Error::TooDeep);
    }
    let inner = |child: &mut IdedExpr| instrument(child, depth + 1);
    // A name before a dot is a namespace, or a variable that is not copied.
    let receiver = |child: &mut IdedExpr| {
        if matches!(child.expr, Expr::Ident(_)) { Ok(()) } else { inner(child) }
    };
    select_by_index(node);
    match &mut node.expr {
        Expr::Literal(LiteralValue::String(_) | LiteralValue::Bytes(_)) | Expr::Ident(_) => {}
        Expr::Literal(_) => return Ok(()),
        Expr::Select(select) => receiver(&mut select.operand)?,
        Expr::List(list) => list.elements.iter_mut().try_for_each(inner)?,
        Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
            EntryExpr::MapEntry(entry) => {
                inner(&mut entry.key).and_then(|()| inner(&mut entry.value))
            }
            EntryExpr::StructField(_) => Err(unsupported()),
        })?,
        Expr::Comprehension(each) => {
            let each = &mut **each;
            [
                &mut each.iter_range,
                &mut each.accu_init,
                &mut each.loop_cond,
                &mut each.loop_step,
                &mut each.result,
            ]
            .into_iter()
            .try_for_each(inner)?;
        }
        Expr::Call(call) if [INDEX, OPT_INDEX].contains(&&*call.func_name) => {
            let mut operands = call.args.iter_mut();
            operands.next().map(receiver).transpose()?;
            operands.try_for_each(inner)?;
        }
        Expr::Call(call) => {
            let is_namespace = |target: &IdedExpr| matches!(&target.expr, Expr::Ident(name) if NAMESPACES.contains(&&**name));
            let in_namespace = call.target.as_deref().is_some_and(is_namespace);
            let limits = AMPLIFIERS
                .iter()
                .find(|(name, _)| *name == call.func_name)
                .map_or(&[][..], |entry| entry.1);
            // `sets.contains` compares every pair; a string's `contains` does not.
            let limits =
                if in_namespace && call.func_name == "contains" { &[2048; 3] } else { limits };
            let compares = [EQUALS, NOT_EQUALS, IN].contains(&&*call.func_name);
            let operands = call.target.as_deref_mut().into_iter().chain(&mut call.args);
            for (index, operand) in operands.enumerate().skip(in_namespace.into()) {
                inner(operand)?;
                if let Some(limit) = limits.get(index) {
                    wrap(operand, AT_MOST, Some(*limit));
                }
                if compares {
                    wrap(operand, COMPARABLE, None);
                }
            }
        }
        Expr::Struct(_) | Expr::Unspecified => return Err(unsupported()),
    }
    wrap(node, CHARGE, None);
    Ok(())
}

/// The interpreter gets `a.?b` wrong where `b` is missing, and makes `a.b` false where `a` is no
/// map. Its `a[?'b']` and `a['b']` are right.
fn select_by_index(node: &mut IdedExpr) {
    match &mut node.expr {
        Expr::Call(call) if call.func_name == OPT_SELECT => call.func_name = OPT_INDEX.into(),
        Expr::Select(select) if !select.test => {
            let field = IdedExpr {
                id: node.id,
                expr: Expr::Literal(LiteralValue::String(select.field.as_str().into())),
            };
            let args = vec![std::mem::take(&mut *select.operand), field];
            node.expr = Expr::Call(CallExpr { func_name: INDEX.into(), target: None, args });
        }
        _ => {}
    }
}

pub(crate) const NAMESPACES: [&str; 9] =
    ["base64", "format", "ip", "jsonpatch", "lists", "math", "optional", "sets", "strings"];

fn wrap(node: &mut IdedExpr, function: &str, limit: Option<i64>) {
    let limit = limit.map(|limit| IdedExpr {
        id: node.id,
        expr: Expr::Literal(LiteralValue::Int(limit.into())),
    });
    let args = [std::mem::take(node)].into_iter().chain(limit).collect();
    node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}

fn unsupported() -> Error {
    Error::Syntax("message literals are not supported".into())
}
