//! The functions that an expression can call, one library to a file.

mod conversions;
mod duration;
mod encoding;
mod format;
mod lists;
mod math;
mod named_formats;
mod network;
mod ocm;
mod optionals;
mod quantity;
mod re2;
mod regex;
mod semver;
mod strings;
mod timestamp;
mod url;

pub(super) use self::{lists::sort_by_key, quantity::Quantity, timestamp::Timestamp, url::Url};
use super::{
    ScoreTable,
    ast::Call,
    fault::{Fault, Outcome},
    meter::Meter,
    value::{Value, total_weight},
};

static LIBRARIES: [&Library; 16] = [
    &conversions::LIBRARY,
    &duration::LIBRARY,
    &encoding::LIBRARY,
    &format::LIBRARY,
    &lists::LIBRARY,
    &math::LIBRARY,
    &named_formats::LIBRARY,
    &network::LIBRARY,
    &ocm::LIBRARY,
    &optionals::LIBRARY,
    &quantity::LIBRARY,
    &regex::LIBRARY,
    &semver::LIBRARY,
    &strings::LIBRARY,
    &timestamp::LIBRARY,
    &url::LIBRARY,
];

/// These do not read through their operands, so a large operand costs no more than a small one.
const CONSTANT_COST: [&str; 11] = [
    "dyn",
    "first",
    "hasConditions",
    "hasValue",
    "last",
    "optional.of",
    "optional.ofNonZeroValue",
    "scores",
    "size",
    "type",
    "value",
];

pub(super) struct Library {
    /// The names that are called as `f(x)`, with spaces between them.
    functions: &'static str,
    /// The names that are called as `x.f()`.
    methods: &'static str,
    /// Gives `WrongTypes` for operands that it has no overload for. A receiver is the first operand.
    call: fn(&str, &[Value], &Context) -> Outcome,
}

/// What functions can use besides their operands.
#[derive(Default)]
pub(super) struct Context {
    pub(super) meter: Meter,
    /// Only a Placement's expressions have it.
    pub(super) scores: Option<ScoreTable>,
    patterns: regex::Cache,
}

impl Context {
    pub(super) fn offers(&self, library: &Library) -> bool {
        self.scores.is_some() || !std::ptr::eq(library, &ocm::PLACEMENT_LIBRARY)
    }
}

pub(super) fn declaring(name: &str, is_method: bool) -> Vec<&'static Library> {
    let declares = |library: &&Library| {
        let names = if is_method { library.methods } else { library.functions };
        names.split(' ').any(|declared| declared == name)
    };
    LIBRARIES.into_iter().chain([&ocm::PLACEMENT_LIBRARY]).filter(declares).collect()
}

/// Charges for the operands and the result. A function that can do more work than those show
/// charges for it first.
pub(super) fn call(call: &Call, operands: &[Value], context: &Context) -> Outcome {
    let reads_operands = !CONSTANT_COST.contains(&&*call.name);
    if reads_operands {
        context.meter.charge(total_weight(operands))?;
    }
    for library in &call.libraries {
        match (library.call)(&call.name, operands, context) {
            Err(Fault::WrongTypes) => {}
            Ok(result) if reads_operands => {
                context.meter.charge(result.weight() - 1)?;
                return Ok(result);
            }
            outcome => return outcome,
        }
    }
    Err(Fault::no_overload(&call.name, operands))
}

/// Answers `compareTo`, `isLessThan` or `isGreaterThan`.
fn comparison(name: &str, order: std::cmp::Ordering) -> Outcome {
    match name {
        "compareTo" => Ok(Value::Int(order as i64)),
        "isLessThan" => Ok(Value::Bool(order.is_lt())),
        "isGreaterThan" => Ok(Value::Bool(order.is_gt())),
        _ => Err(Fault::WrongTypes),
    }
}

/// Splits after the leading ASCII digits.
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Takes off a leading `+` or `-`, and tells whether it was `-`.
fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text))
}
