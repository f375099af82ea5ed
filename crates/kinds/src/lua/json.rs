//! JSON to Lua and back, by Karmada's rules, on which its scripts rely.

use std::collections::{HashMap, VecDeque};

use mlua::{Lua, Table};
use serde_json::{Map, Number, Value};
use towline_api::json_limits;

use super::error::ScriptError;

const MAX_DEPTH: usize = 120;
/// One table can stand in many places, so a result can be far larger than the script's memory.
const MAX_RESULT_BYTES: usize = 8 << 20;
/// What a value is counted as, besides its text.
const BYTES_PER_VALUE: usize = 16;
/// Up to here, a float holds every whole number.
const MAX_EXACT: f64 = (1_u64 << 53) as f64;

/// A null is left out, and the later items of its list move up.
pub(super) fn to_lua(lua: &Lua, value: &Value) -> mlua::Result<mlua::Value> {
    Ok(match value {
        Value::Null => mlua::Nil,
        Value::Bool(boolean) => mlua::Value::Boolean(*boolean),
        Value::Number(number) => mlua::Value::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => mlua::Value::String(lua.create_string(text)?),
        Value::Array(items) => {
            let list = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items.iter().filter(|item| !item.is_null()) {
                list.raw_push(to_lua(lua, item)?)?;
            }
            mlua::Value::Table(list)
        }
        Value::Object(fields) => {
            let map = lua.create_table_with_capacity(0, fields.len())?;
            for (key, field) in fields {
                map.raw_set(key.as_str(), to_lua(lua, field)?)?;
            }
            mlua::Value::Table(map)
        }
    })
}

/// What the arguments had at one path that Lua cannot tell apart. List indices are no part of a path.
#[derive(Default)]
pub(super) struct Hints {
    has_empty_map: bool,
    has_empty_list: bool,
    /// By the bits of their float, in the order in which they came.
    large_integers: HashMap<u64, VecDeque<Number>>,
    fields: HashMap<String, Hints>,
}

impl Hints {
    pub(super) fn of(arguments: &[&Value]) -> Self {
        let mut hints = Self::default();
        for argument in arguments {
            hints.add(argument);
        }
        hints
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => {
                self.has_empty_map |= fields.is_empty();
                for (key, field) in fields.iter().filter(|(_, field)| !field.is_string()) {
                    self.fields.entry(key.clone()).or_default().add(field);
                }
            }
            Value::Array(items) => {
                self.has_empty_list |= items.is_empty();
                for item in items {
                    self.add(item);
                }
            }
            Value::Number(number) if !number.is_f64() => {
                if let Some(float) = number.as_f64().filter(|float| float.abs() >= MAX_EXACT) {
                    let known = self.large_integers.entry(float.to_bits()).or_default();
                    known.push_back(number.clone());
                }
            }
            _ => {}
        }
    }

    fn number(&mut self, float: f64) -> Option<Number> {
        if let Some(known) = self.large_integers.get_mut(&float.to_bits()) {
            known.rotate_left(1);
            return known.back().cloned();
        }
        let is_whole = float.fract() == 0.0 && float.abs() < i64::MAX as f64;
        if is_whole { Some((float as i64).into()) } else { Number::from_f64(float) }
    }

    fn empty_table(&self) -> Option<Value> {
        if self.has_empty_map {
            Some(Map::new().into())
        } else {
            self.has_empty_list.then(|| Value::Array(Vec::new()))
        }
    }
}

/// An empty table is left out unless a hint says what it is. As the whole result, it is an empty map.
pub(super) fn from_lua(value: &mlua::Value, hints: &mut Hints) -> Result<Value, ScriptError> {
    let read = Reader { bytes: 0 }.read(value, hints, 0)?;
    Ok(read.unwrap_or_else(|| Map::new().into()))
}

struct Reader {
    bytes: usize,
}

fn bad(what: impl Into<String>) -> ScriptError {
    ScriptError::BadResult(what.into())
}

impl Reader {
    fn read(
        &mut self,
        value: &mlua::Value,
        hints: &mut Hints,
        depth: usize,
    ) -> Result<Option<Value>, ScriptError> {
        self.count(BYTES_PER_VALUE)?;
        let mut number =
            |float| hints.number(float).ok_or_else(|| bad("a number that is not finite"));
        Ok(Some(match value {
            mlua::Value::Nil => Value::Null,
            mlua::Value::Boolean(boolean) => (*boolean).into(),
            mlua::Value::Integer(integer) => number(*integer as f64)?.into(),
            mlua::Value::Number(float) => number(*float)?.into(),
            mlua::Value::String(text) => self.text(text)?.into(),
            mlua::Value::Table(_) if depth >= MAX_DEPTH => {
                return Err(bad(format!("a table that holds itself, or is over {MAX_DEPTH} deep")));
            }
            mlua::Value::Table(table) => return self.table(table, hints, depth + 1),
            other => return Err(bad(format!("a {}, which JSON cannot hold", other.type_name()))),
        }))
    }

    fn table(
        &mut self,
        table: &Table,
        hints: &mut Hints,
        depth: usize,
    ) -> Result<Option<Value>, ScriptError> {
        let mut fields = Map::new();
        let mut keys = 0;
        let mut other_keys = 0;
        for pair in table.pairs::<mlua::Value, mlua::Value>() {
            let (key, value) = pair?;
            keys += 1;
            let mlua::Value::String(key) = key else {
                other_keys += 1;
                continue;
            };
            let key = self.text(&key)?;
            json_limits::check_key(&key).map_err(|_| bad(format!("the reserved key {key}")))?;
            let mut no_hints = Hints::default();
            let hints = hints.fields.get_mut(&key).unwrap_or(&mut no_hints);
            fields.extend(self.read(&value, hints, depth)?.map(|value| (key, value)));
        }
        if keys == 0 {
            return Ok(hints.empty_table());
        }
        if other_keys == 0 {
            return Ok(Some(fields.into()));
        }
        let mut items = Vec::new();
        for index in 1..=keys {
            let item: mlua::Value = table.raw_get(index)?;
            if item.is_nil() {
                return Err(bad("a table with gaps, or with both numbers and text as keys"));
            }
            items.extend(self.read(&item, hints, depth)?);
        }
        Ok(Some(items.into()))
    }

    fn text(&mut self, text: &mlua::LuaString) -> Result<String, ScriptError> {
        let text = text.to_str().map_err(|_| bad("text that is not UTF-8"))?;
        self.count(text.len())?;
        Ok(text.to_owned())
    }

    fn count(&mut self, bytes: usize) -> Result<(), ScriptError> {
        self.bytes += bytes;
        if self.bytes > MAX_RESULT_BYTES {
            return Err(bad(format!("over the limit of {} MiB", MAX_RESULT_BYTES >> 20)));
        }
        Ok(())
    }
}
