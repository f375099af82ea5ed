//! `matches`, `find` and `findAll`.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use regex::Regex;
use regex_syntax::hir::{Hir, HirKind};

use super::{Context, Library, re2, strings::at_most};
use crate::{
    MAX_EXPRESSION_BYTES,
    cel::{
        fault::{Fault, Outcome},
        meter::{BYTES_PER_UNIT, Meter},
        value::Value,
    },
};

pub(super) static LIBRARY: Library =
    Library { functions: "matches", methods: "find findAll matches", call };

const MAX_CACHED: usize = 8;
/// Kubernetes charges at the same rate for the length of a pattern.
const STATES_PER_UNIT: usize = 4;
const MALFORMED: Fault = Fault::Invalid("the regular expression is not valid RE2");

/// Compiling is the slow part, and a Placement asks the same of every cluster.
#[derive(Default)]
pub(super) struct Cache(RefCell<HashMap<Arc<str>, Arc<Pattern>>>);

struct Pattern {
    regex: Regex,
    /// At worst, a search visits each of them for each byte.
    states: usize,
}

fn call(name: &str, operands: &[Value], context: &Context) -> Outcome {
    let [Value::String(text), Value::String(source), rest @ ..] = operands else {
        return Err(Fault::WrongTypes);
    };
    let meter = &context.meter;
    let pattern = context.patterns.get(source, meter)?;
    let per_unit_of_text = 1 + pattern.states / STATES_PER_UNIT;
    meter.charge(per_unit_of_text.saturating_mul(1 + text.len() / BYTES_PER_UNIT))?;
    match (name, rest) {
        ("matches", []) => Ok(pattern.regex.is_match(text).into()),
        ("find", []) => Ok(pattern.regex.find(text).map_or("", |found| found.as_str()).into()),
        ("findAll", []) => find_all(&pattern.regex, text, -1, meter),
        ("findAll", [Value::Int(most)]) => find_all(&pattern.regex, text, *most, meter),
        _ => Err(Fault::WrongTypes),
    }
}

fn find_all(regex: &Regex, text: &str, most: i64, meter: &Meter) -> Outcome {
    let found = regex.find_iter(text).take(at_most(most)).map(|found| {
        meter.charge(1)?;
        // Each search can read all the rest of the text, even for a short match.
        meter.check_clock()?;
        Ok(Value::from(found.as_str()))
    });
    found.collect()
}

impl Cache {
    fn get(&self, source: &Arc<str>, meter: &Meter) -> Outcome<Arc<Pattern>> {
        let mut cached = self.0.borrow_mut();
        if let Some(pattern) = cached.get(source) {
            return Ok(pattern.clone());
        }
        meter.limit_length(source, MAX_EXPRESSION_BYTES, "a regular expression")?;
        meter.check_clock()?;
        let pattern = Arc::new(compile(source)?);
        if cached.len() >= MAX_CACHED {
            cached.clear();
        }
        cached.insert(source.clone(), pattern.clone());
        Ok(pattern)
    }
}

fn compile(source: &str) -> Outcome<Pattern> {
    let translated = re2::translate(source).ok_or(MALFORMED)?;
    let tree = regex_syntax::parse(&translated).map_err(|_| MALFORMED)?;
    let regex = Regex::new(&translated)
        .map_err(|_| Fault::Invalid("the regular expression compiles to over 10 MiB"))?;
    Ok(Pattern { regex, states: states(&tree) })
}

/// The parser limits the depth of the tree.
fn states(tree: &Hir) -> usize {
    match tree.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeated) => {
            let copies = repeated.max.unwrap_or(repeated.min).max(1);
            states(&repeated.sub).saturating_mul(copies as usize)
        }
        other => other.subs().iter().map(states).fold(1, usize::saturating_add),
    }
}
