//! Decides what a call is: a macro, a function in a namespace, or a plain function or method.

use std::sync::Arc;

use super::{
    ast::{Access, Call, Comprehension, Expr, Fold, Kind},
    library,
};
use crate::Error;

pub(super) fn function(name: &str, mut arguments: Vec<Expr>) -> Result<Expr, Error> {
    if name != "has" {
        return call(name, false, arguments);
    }
    match arguments.pop().map(|argument| argument.kind) {
        Some(Kind::Select(operand, field, Access::Required)) if arguments.is_empty() => {
            Expr::new(Kind::Select(operand, field, Access::Test))
        }
        _ => Err(Error::Syntax("has() takes one field, as in has(a.b)".into())),
    }
}

pub(super) fn method(receiver: Expr, name: &str, mut arguments: Vec<Expr>) -> Result<Expr, Error> {
    if let Some((fold, variables)) = comprehension_form(name, arguments.len()) {
        return comprehension(name, fold, receiver, variables, arguments);
    }
    if let Kind::Name(namespace) = &receiver.kind {
        let qualified = format!("{namespace}.{name}");
        if !library::declaring(&qualified, false).is_empty() {
            return call(&qualified, false, arguments);
        }
    }
    arguments.insert(0, receiver);
    call(name, true, arguments)
}

fn call(name: &str, is_method: bool, operands: Vec<Expr>) -> Result<Expr, Error> {
    let libraries = library::declaring(name, is_method);
    Expr::new(Kind::Call(Call { name: name.into(), is_method, operands, libraries }))
}

/// The fold, and how many of the arguments are variables.
fn comprehension_form(name: &str, arguments: usize) -> Option<(Fold, usize)> {
    Some(match (name, arguments) {
        ("all", 2 | 3) => (Fold::All, arguments - 1),
        ("exists", 2 | 3) => (Fold::Exists, arguments - 1),
        ("exists_one", 2 | 3) | ("existsOne", 3) => (Fold::ExistsOne, arguments - 1),
        ("filter", 2) => (Fold::Filter, 1),
        ("map", 2 | 3) => (Fold::List, 1),
        ("transformList", 3 | 4) => (Fold::List, 2),
        ("transformMap", 3 | 4) => (Fold::MapValues, 2),
        ("transformMapEntry", 3 | 4) => (Fold::MapEntries, 2),
        ("sortBy", 2) => (Fold::SortBy, 1),
        ("optMap", 2) => (Fold::OptionalMap, 1),
        ("optFlatMap", 2) => (Fold::OptionalFlatMap, 1),
        _ => return None,
    })
}

fn comprehension(
    name: &str,
    fold: Fold,
    range: Expr,
    variable_count: usize,
    mut arguments: Vec<Expr>,
) -> Result<Expr, Error> {
    let malformed =
        || Error::Syntax(format!("the variables of {name}() must be distinct, simple names"));
    let mut variables: Vec<Arc<str>> = Vec::new();
    for argument in arguments.drain(..variable_count) {
        match argument.kind {
            Kind::Name(variable) if !variables.contains(&variable) => {
                variables.push(variable);
            }
            _ => return Err(malformed()),
        }
    }
    let body = arguments.pop().ok_or_else(malformed)?;
    let filter = arguments.pop();
    Expr::new(Kind::Comprehension(Box::new(Comprehension { fold, range, variables, filter, body })))
}
