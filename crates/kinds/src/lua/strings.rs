//! `string.find`, `string.match` and `string.gmatch`, on the matcher that keeps to the budget.

use std::{cell::Cell, rc::Rc};

use mlua::{Error, Lua, LuaString, MultiValue, Result, Table, Value};

use super::{
    budget::Budget,
    patterns::{self, Capture, Match},
};

pub(super) fn replace_matching(lua: &Lua, budget: &Rc<Budget>) -> Result<()> {
    let library: Table = lua.globals().raw_get("string")?;
    let own = budget.clone();
    library.raw_set("find", lua.create_function(move |lua, given| find(lua, given, &own))?)?;
    let own = budget.clone();
    library.raw_set("match", lua.create_function(move |lua, given| first(lua, given, &own))?)?;
    let own = budget.clone();
    let gmatch = lua.create_function(move |lua, given| each(lua, given, own.clone()))?;
    library.raw_set("gfind", &gmatch)?;
    library.raw_set("gmatch", gmatch)
}

fn find(
    lua: &Lua,
    (subject, pattern, from, is_plain): (LuaString, LuaString, Option<f64>, bool),
    budget: &Budget,
) -> Result<MultiValue> {
    let subject = subject.as_bytes();
    let pattern = pattern.as_bytes();
    let pattern = if is_plain { escaped(&pattern) } else { pattern.to_vec() };
    let Some(found) = search(&subject, &pattern, from, budget)? else { return Ok(no_match()) };
    let mut values = captures(lua, &subject, &found.captures)?;
    values.push_front(Value::Number(found.end as f64));
    values.push_front(Value::Number(found.start as f64 + 1.0));
    Ok(values)
}

fn first(
    lua: &Lua,
    (subject, pattern, from): (LuaString, LuaString, Option<f64>),
    budget: &Budget,
) -> Result<MultiValue> {
    let subject = subject.as_bytes();
    match search(&subject, &pattern.as_bytes(), from, budget)? {
        Some(found) => captures_or_whole(lua, &subject, &found),
        None => Ok(no_match()),
    }
}

/// The iterator keeps Lua's own strings, so that their memory counts toward the script's limit.
fn each(
    lua: &Lua,
    (subject, pattern): (LuaString, LuaString),
    budget: Rc<Budget>,
) -> Result<mlua::Function> {
    let from = Cell::new(0);
    let next = lua.create_function(move |lua, (subject, pattern): (LuaString, LuaString)| {
        let subject = subject.as_bytes();
        let found = patterns::search(&subject, &pattern.as_bytes(), from.get(), false, &budget)?;
        let Some(found) = found else { return Ok(MultiValue::new()) };
        from.set(found.end.max(found.start + 1));
        captures_or_whole(lua, &subject, &found)
    })?;
    next.bind((subject, pattern))
}

/// `from` counts from 1, or if it is negative, from the end.
fn search(
    subject: &[u8],
    pattern: &[u8],
    from: Option<f64>,
    budget: &Budget,
) -> Result<Option<Match>> {
    let from = match from.unwrap_or(1.0).trunc() {
        from if from < 0.0 => subject.len().saturating_sub(-from as usize),
        from => (from as usize).saturating_sub(1).min(subject.len()),
    };
    let anchored = pattern.strip_prefix(b"^");
    patterns::search(subject, anchored.unwrap_or(pattern), from, anchored.is_some(), budget)
}

fn escaped(text: &[u8]) -> Vec<u8> {
    let escape = |byte: &u8| byte.is_ascii_punctuation().then_some(b'%').into_iter().chain([*byte]);
    text.iter().flat_map(escape).collect()
}

fn no_match() -> MultiValue {
    vec![Value::Nil].into()
}

fn captures_or_whole(lua: &Lua, subject: &[u8], found: &Match) -> Result<MultiValue> {
    let whole = [Capture::Text(found.start, found.end)];
    captures(lua, subject, if found.captures.is_empty() { &whole } else { &found.captures })
}

fn captures(lua: &Lua, subject: &[u8], captures: &[Capture]) -> Result<MultiValue> {
    let value = |capture: &Capture| match *capture {
        Capture::Text(start, end) => lua.create_string(&subject[start..end]).map(Value::String),
        Capture::Position(at) => Ok(Value::Number(at as f64 + 1.0)),
        Capture::Open(_) => Err(Error::runtime("a pattern is malformed: a capture is not closed")),
    };
    captures.iter().map(value).collect()
}
