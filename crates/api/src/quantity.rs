//! Kubernetes quantities, added exactly and printed as Kubernetes prints them.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A quantity as written: a number or text such as `500m` or `16Gi`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    Text(String),
    Number(serde_json::Number),
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    // Go clients fail a whole list on one malformed quantity, so the server must refuse it.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$",
        })
    }
}

/// The value of a quantity, exact to a billionth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    nanos: i128,
    binary: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a quantity, or too large")]
pub struct QuantityError;

const NANOS: i128 = 1_000_000_000;
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

impl Amount {
    /// As in Kubernetes, the sum takes the notation of its first term that isn't zero.
    pub fn plus(self, other: Self) -> Self {
        let binary = if self.nanos == 0 { other.binary } else { self.binary };
        Self { nanos: self.nanos.saturating_add(other.nanos), binary }
    }

    /// `binary` prints it in powers of 1024 where that is exact.
    pub fn from_millis(millis: i128, binary: bool) -> Self {
        Self { nanos: millis.saturating_mul(1_000_000), binary }
    }

    /// In thousandths, rounded up.
    pub fn millis(self) -> i128 {
        self.nanos.saturating_add(999_999) / 1_000_000
    }

    /// The float that Kubernetes makes of this amount's canonical form. It does not depend on the
    /// spelling.
    pub fn approximate(self) -> f64 {
        let units = [(NANOS, 1.0), (1_000_000, 1e-3), (1000, 1e-6)];
        let (unit, scale) =
            units.into_iter().find(|(unit, _)| self.nanos % unit == 0).unwrap_or((1, 1e-9));
        (self.nanos / unit) as f64 * scale
    }
}

impl FromStr for Amount {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        parse(text).ok_or(QuantityError)
    }
}

fn parse(text: &str) -> Option<Amount> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let position = |suffixes: &[&str]| {
        let index = suffixes.iter().position(|known| *known == suffix)?;
        i32::try_from(index).ok()
    };
    // The suffix multiplies the number by 2 to the power of `twos`, and 10 to the power of `tens`.
    let (twos, tens): (i32, i32) = match (position(&DECIMAL_SUFFIXES), position(&BINARY_SUFFIXES)) {
        (Some(step), _) => (0, step * 3 - 9),
        (_, Some(step)) => (step * 10, 0),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
    };
    let scaled = digits.checked_mul(1 << twos)?;
    let shift = (tens + 9).checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let power = 10u128.checked_pow(shift.unsigned_abs());
    let magnitude = if shift >= 0 {
        scaled.checked_mul(power?)?
    } else {
        scaled.div_ceil(power.unwrap_or(u128::MAX))
    };
    let nanos = i128::try_from(magnitude).ok()?;
    Some(Amount { nanos: if text.starts_with('-') { -nanos } else { nanos }, binary: twos > 0 })
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.nanos / NANOS;
        let (mut value, base, mut suffixes) = match self.nanos {
            0 => return f.write_str("0"),
            nanos if self.binary && nanos % NANOS == 0 && whole.abs() >= 1024 => {
                (whole, 1024, BINARY_SUFFIXES.as_slice())
            }
            nanos => (nanos, 1000, DECIMAL_SUFFIXES.as_slice()),
        };
        while let [_, larger @ ..] = suffixes
            && !larger.is_empty()
            && value % base == 0
        {
            value /= base;
            suffixes = larger;
        }
        write!(f, "{value}{}", suffixes.first().unwrap_or(&""))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sum(terms: &[&str]) -> String {
        terms.iter().map(|t| t.parse().unwrap()).fold(Amount::default(), Amount::plus).to_string()
    }

    #[test]
    fn sums_are_exact_and_canonical() {
        for (terms, expected) in [
            (&["1000m"][..], "1"),
            (&["1.5", "250m"], "1750m"),
            (&["16Gi", "16Gi"], "32Gi"),
            (&["1.5Gi"], "1536Mi"),
            (&["32863172Ki", "1"], "33651888129"),
            (&["0", "2Mi"], "2Mi"),
            (&["110", "890"], "1k"),
            (&["0.1n"], "1n"),
            (&["12e3", "-2k"], "10k"),
            (&["9007199254740993", "1"], "9007199254740994"),
            (&[], "0"),
        ] {
            assert_eq!(sum(terms), expected, "{terms:?}");
        }
    }

    #[test]
    fn malformed_and_huge_values_are_refused() {
        for text in ["", "Gi", "1.2.3", "1 Gi", "1KI", "--1", "1e", "1e400", "١"] {
            assert_eq!(text.parse::<Amount>(), Err(QuantityError), "{text:?}");
        }
    }

    proptest! {
        #[test]
        fn any_text_is_refused_or_survives_printing(
            text in r"(-|\+|0|1|99999999999999999999|\.|e|E|Ei|Ki|n|m|32767|é| ){0,7}",
        ) {
            if let Ok(amount) = text.parse::<Amount>() {
                prop_assert_eq!(amount.to_string().parse().map(Amount::millis), Ok(amount.millis()));
                prop_assert!(amount.plus(amount).approximate().is_finite());
            }
        }

        #[test]
        fn printing_keeps_the_value(
            text in r"-?[0-9]{1,8}(\.[0-9]{0,6})?([KMGTPE]i|[numkMGTPE]|e-?[0-9])?",
        ) {
            let amount: Amount = text.parse().unwrap();
            prop_assert_eq!(amount.to_string().parse::<Amount>().unwrap().nanos, amount.nanos);
        }
    }
}
