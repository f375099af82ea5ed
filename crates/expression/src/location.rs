//! Places within a JSON document.

use std::cmp::Ordering;

use serde_json::Value;

use crate::Error;

const MAX_STEPS: usize = 1_000_000;

pub type Location = Vec<Segment>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Segment {
    Key(String),
    Index(usize),
}

/// A value, and where it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Found<'a> {
    pub location: Location,
    pub value: &'a Value,
}

impl<'a> Found<'a> {
    pub(crate) fn root(value: &'a Value) -> Self {
        Self { location: Vec::new(), value }
    }

    /// Follows a JSON Pointer (RFC 6901). A missing target is no error.
    pub fn at_pointer(document: &'a Value, pointer: &str) -> Result<Option<Self>, Error> {
        let tokens = pointer
            .strip_prefix('/')
            .ok_or_else(|| Error::Syntax("a JSON Pointer starts with /".into()))?;
        Ok(tokens.split('/').try_fold(Self::root(document), |found, token| match found.value {
            Value::Array(_) => found.index(token.parse().ok()?),
            _ => found.key(&token.replace("~1", "/").replace("~0", "~")),
        }))
    }

    pub(crate) fn key(&self, key: &str) -> Option<Self> {
        Some(self.child(Segment::Key(key.to_owned()), self.value.as_object()?.get(key)?))
    }

    pub(crate) fn index(&self, index: usize) -> Option<Self> {
        Some(self.child(Segment::Index(index), self.value.as_array()?.get(index)?))
    }

    pub(crate) fn children(&self) -> Vec<Self> {
        match self.value {
            Value::Object(fields) => fields.keys().filter_map(|key| self.key(key)).collect(),
            Value::Array(items) => (0..items.len()).filter_map(|index| self.index(index)).collect(),
            _ => Vec::new(),
        }
    }

    /// This value and all below it, each before its children.
    pub(crate) fn descend(self, steps: &mut Steps) -> Result<Vec<Self>, Error> {
        let (mut all, mut stack) = (Vec::new(), vec![self]);
        while let Some(found) = stack.pop() {
            steps.spend_on([&found])?;
            stack.extend(found.children().into_iter().rev());
            all.push(found);
        }
        Ok(all)
    }

    fn child(&self, segment: Segment, value: &'a Value) -> Self {
        Self { location: [self.location.as_slice(), &[segment]].concat(), value }
    }
}

/// Counts the work of one evaluation.
#[derive(Default)]
pub(crate) struct Steps(usize);

impl Steps {
    pub(crate) fn spend(&mut self, steps: usize) -> Result<(), Error> {
        self.0 = self.0.saturating_add(steps);
        if self.0 > MAX_STEPS {
            Err(Error::TooCostly(format!("{MAX_STEPS} steps")))
        } else {
            Ok(())
        }
    }

    /// A result costs what its location takes to hold.
    pub(crate) fn spend_on<'a, 'b: 'a>(
        &mut self,
        all: impl IntoIterator<Item = &'a Found<'b>>,
    ) -> Result<(), Error> {
        let size = |segment: &Segment| match segment {
            Segment::Key(key) => 1 + key.len() / 64,
            Segment::Index(_) => 1,
        };
        self.spend(
            all.into_iter().map(|found| 1 + found.location.iter().map(size).sum::<usize>()).sum(),
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Comparison(&'static [Ordering]);

impl Comparison {
    /// Longer signs first, so that they can be tried in order.
    pub(crate) const SIGNS: [(&str, Self); 6] = [
        ("==", Self(&[Ordering::Equal])),
        ("!=", Self(&[Ordering::Less, Ordering::Greater])),
        ("<=", Self(&[Ordering::Less, Ordering::Equal])),
        (">=", Self(&[Ordering::Greater, Ordering::Equal])),
        ("<", Self(&[Ordering::Less])),
        (">", Self(&[Ordering::Greater])),
    ];

    pub(crate) fn accepts(self, order: Ordering) -> bool {
        self.0.contains(&order)
    }

    /// The order of two scalars of one type.
    pub(crate) fn order(
        left: &Value,
        right: &Value,
        steps: &mut Steps,
    ) -> Result<Option<Ordering>, Error> {
        steps.spend(left.as_str().map_or(0, str::len) / 64)?;
        Ok(match (left, right) {
            (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
            (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
            (Value::Null, Value::Null) => Some(Ordering::Equal),
            _ => match (left.as_i64(), right.as_i64()) {
                (Some(left), Some(right)) => Some(left.cmp(&right)),
                _ => left
                    .as_f64()
                    .zip(right.as_f64())
                    .and_then(|(left, right)| left.partial_cmp(&right)),
            },
        })
    }
}
