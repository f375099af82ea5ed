//! Equality and order of values. Numbers compare by value across `int`, `uint` and `double`.

use std::cmp::Ordering;

use super::value::Value::{self, *};

pub(super) fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Null, Null) | (Optional(None), Optional(None)) => true,
        (List(left), List(right)) => {
            left.len() == right.len() && left.iter().zip(right.iter()).all(|(a, b)| equal(a, b))
        }
        (Map(left), Map(right)) => {
            let mut pairs = left.entries().iter().zip(right.entries());
            left.entries().len() == right.entries().len()
                && pairs.all(|(a, b)| equal(&a.0, &b.0) && equal(&a.1, &b.1))
        }
        (Optional(Some(left)), Optional(Some(right))) => equal(left, right),
        (Type(left), Type(right)) | (NamedFormat(left), NamedFormat(right)) => left == right,
        (Quantity(left), Quantity(right)) => left.compare(right).is_eq(),
        (Semver(left), Semver(right)) => left.cmp_precedence(right).is_eq(),
        (Url(left), Url(right)) => left == right,
        (Ip(left), Ip(right)) => left == right,
        (Cidr(left), Cidr(right)) => left == right,
        _ => order(left, right) == Some(Ordering::Equal),
    }
}

/// Nothing for NaN, and for types that have no order between them.
pub(super) fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Bool(left), Bool(right)) => Some(left.cmp(right)),
        (Int(left), Int(right)) | (Duration(left), Duration(right)) => Some(left.cmp(right)),
        (Uint(left), Uint(right)) => Some(left.cmp(right)),
        (Int(left), Uint(right)) => Some(i128::from(*left).cmp(&i128::from(*right))),
        (Uint(left), Int(right)) => Some(i128::from(*left).cmp(&i128::from(*right))),
        (String(left), String(right)) => Some(left.cmp(right)),
        (Bytes(left), Bytes(right)) => Some(left.cmp(right)),
        (Timestamp(left), Timestamp(right)) => Some(left.unix_nanos().cmp(&right.unix_nanos())),
        _ => as_double(left)?.partial_cmp(&as_double(right)?),
    }
}

pub(super) fn has_order(value: &Value) -> bool {
    matches!(value, Bool(_) | String(_) | Bytes(_) | Duration(_) | Timestamp(_))
        || as_double(value).is_some()
}

pub(super) fn as_double(value: &Value) -> Option<f64> {
    match value {
        Int(number) => Some(*number as f64),
        Uint(number) => Some(*number as f64),
        Double(number) => Some(*number),
        _ => None,
    }
}
