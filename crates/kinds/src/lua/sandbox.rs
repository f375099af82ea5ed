//! Calls one function of a script. Each thread keeps one Lua state with the compiled scripts, and
//! each call gets new globals and new copies of the libraries, so no call can affect another.

use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc, time::Duration};

use mlua::{Function, HookTriggers, Lua, LuaOptions, MultiValue, StdLib, Table, VmState};
use serde_json::Value;
use towline_api::interpreter::{MAX_SCRIPT_BYTES, Operation};

use super::{
    budget::{Budget, MAX_MEMORY_BYTES, MAX_TIME},
    error::ScriptError,
    json::{self, Hints},
    key_order, kube, strings,
};

const INSTRUCTIONS_BETWEEN_CHECKS: u32 = 200;
const MAX_COMPILED_SCRIPTS: usize = 256;
/// A state that has grown beyond this is dropped, which frees its garbage at once.
const MAX_KEPT_BYTES: usize = 4 << 20;

/// It returns the function that makes a script's globals. The budget is checked only between Lua's
/// own instructions, so the C functions that could run for long are wrapped.
const PRELUDE: &str = r#"
local check_budget, kube, ordered_table, ordered_pairs = ...
local raw_pcall, raw_unpack, insert, sort = pcall, unpack, table.insert, table.sort

local function unavailable(name)
  return function() error(name .. " is not available to interpreters", 2) end
end
local function unless_stopped(ok, ...)
  if not ok then
    check_budget()
    if ... == "not enough memory" then error(..., 0) end
  end
  return ok, ...
end
local function handled(handler, ok, ...)
  if ok then return ok, ... end
  return false, (handler((...)))
end
local function less(a, b) return a < b end
local function copy(from)
  local to = {}
  for key, value in pairs(from) do to[key] = value end
  return to
end

local base = {
  _VERSION = _VERSION, assert = assert, error = error, ipairs = ipairs, next = next,
  pairs = ordered_pairs, __ordered_table = ordered_table,
  select = select, tonumber = tonumber, tostring = tostring, type = type, print = function() end,
}
function base.pcall(...) return unless_stopped(raw_pcall(...)) end
function base.xpcall(f, handler) return handled(handler, unless_stopped(raw_pcall(f))) end
function base.unpack(list, first, last)
  first, last = first or 1, last or #list
  if not (math.abs(first) < 2^24 and math.abs(last) < 2^24) then error("too many results to unpack", 2) end
  return raw_unpack(list, first, last)
end
function table.insert(list, ...)
  if select('#', ...) == 2 then
    if not (math.abs((...)) < 2^24 and (...) + 0 >= 0) then error("the position is out of range", 2) end
  end
  return insert(list, ...)
end
function table.sort(list, before)
  before = before or less
  return sort(list, function(a, b) return before(a, b) end)
end
for _, name in ipairs({
  "collectgarbage", "dofile", "getfenv", "getmetatable", "load", "loadfile", "loadstring", "module",
  "newproxy", "rawequal", "rawget", "rawset", "setfenv", "setmetatable",
}) do
  base[name] = unavailable(name)
end
for _, name in ipairs({"dump", "gsub", "rep"}) do string[name] = unavailable("string." .. name) end
local libraries = {math = math, os = {date = os.date, time = os.time}, string = string, table = table}

return function()
  local globals = copy(base)
  globals._G = globals
  for name, library in pairs(libraries) do globals[name] = copy(library) end
  function globals.require(name)
    if name == "kube" then return copy(kube) end
    return libraries[name] and globals[name] or error("there is no module " .. tostring(name), 2)
  end
  return globals
end
"#;

thread_local! {
    static SANDBOX: RefCell<Option<Sandbox>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub script: &'a Arc<str>,
    pub operation: Operation,
    pub arguments: &'a [&'a Value],
}

/// Returns the function's first two results. It blocks for as long as the script may run.
pub fn call(call: Call<'_>) -> Result<[Value; 2], ScriptError> {
    call_within(call, MAX_TIME)
}

/// Says whether the script compiles and defines its function.
pub fn check(script: &Arc<str>, operation: Operation, is_brief: bool) -> Result<(), ScriptError> {
    let time = if is_brief { MAX_TIME / 50 } else { MAX_TIME };
    with_sandbox(|sandbox| sandbox.load(script, operation, time).map(drop))
}

pub(super) fn call_within(call: Call<'_>, time: Duration) -> Result<[Value; 2], ScriptError> {
    with_sandbox(|sandbox| sandbox.call(call, time))
}

fn with_sandbox<T>(
    run: impl FnOnce(&mut Sandbox) -> Result<T, ScriptError>,
) -> Result<T, ScriptError> {
    let mut sandbox = SANDBOX.take().map_or_else(Sandbox::new, Ok)?;
    let result = run(&mut sandbox);
    if sandbox.budget.is_spent() {
        return Err(ScriptError::OutOfTime);
    }
    sandbox.lua.set_memory_limit(0)?;
    if sandbox.lua.used_memory() < MAX_KEPT_BYTES && sandbox.compiled.len() < MAX_COMPILED_SCRIPTS {
        SANDBOX.set(Some(sandbox));
    }
    result.map_err(|error| match error {
        // `pcall` passes this on as an ordinary error.
        ScriptError::Raised(message) if message == "not enough memory" => ScriptError::OutOfMemory,
        other => other,
    })
}

struct Sandbox {
    compiled: HashMap<Arc<str>, Function>,
    new_globals: Function,
    budget: Rc<Budget>,
    lua: Lua,
}

impl Sandbox {
    fn new() -> mlua::Result<Self> {
        let libraries = StdLib::MATH | StdLib::OS | StdLib::STRING | StdLib::TABLE;
        let lua = Lua::new_with(libraries, LuaOptions::default())?;
        let budget = Rc::new(Budget::new());
        strings::replace_matching(&lua, &budget)?;

        let for_pcall = budget.clone();
        let check_budget = lua.create_function(move |_, ()| for_pcall.check())?;
        let prelude = lua.load(PRELUDE).set_name("=library");
        let (table, pairs): (Function, Function) =
            lua.load(key_order::LIBRARY).set_name("=library").call(())?;
        let new_globals = prelude.call((check_budget, kube::module(&lua)?, table, pairs))?;

        let for_hook = budget.clone();
        let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_BETWEEN_CHECKS);
        lua.set_hook(triggers, move |_, _| for_hook.check().map(|()| VmState::Continue))?;
        Ok(Self { compiled: HashMap::new(), new_globals, budget, lua })
    }

    fn call(&mut self, call: Call<'_>, time: Duration) -> Result<[Value; 2], ScriptError> {
        let arguments = call.arguments.iter().map(|value| json::to_lua(&self.lua, value));
        let arguments = arguments.collect::<mlua::Result<MultiValue>>()?;
        let function = self.load(call.script, call.operation, time)?;
        let (first, second): (mlua::Value, mlua::Value) = function.call(arguments)?;

        // These two return the object that is written, which must not lose what Lua cannot hold.
        let returns_manifest =
            matches!(call.operation, Operation::Retain | Operation::ReviseReplica);
        let mut hints = Hints::of(if returns_manifest { call.arguments } else { &[] });
        Ok([json::from_lua(&first, &mut hints)?, json::from_lua(&second, &mut Hints::default())?])
    }

    /// Starts the budget, and runs the script's top level.
    fn load(
        &mut self,
        script: &Arc<str>,
        operation: Operation,
        time: Duration,
    ) -> Result<Function, ScriptError> {
        let chunk = self.compile(script)?;
        self.budget.start(time);
        self.lua.set_memory_limit(self.lua.used_memory() + MAX_MEMORY_BYTES)?;
        let globals: Table = self.new_globals.call(())?;
        chunk.set_environment(globals.clone())?;
        chunk.call::<()>(())?;
        let name = operation.function();
        match globals.raw_get(name)? {
            mlua::Value::Function(function) => Ok(function),
            _ => Err(ScriptError::NoFunction(name)),
        }
    }

    fn compile(&mut self, script: &Arc<str>) -> Result<Function, ScriptError> {
        if let Some(chunk) = self.compiled.get(script) {
            return Ok(chunk.clone());
        }
        if script.len() > MAX_SCRIPT_BYTES {
            return Err(ScriptError::TooLong);
        }
        // Lua does not check bytecode, which could therefore do anything.
        let chunk = self
            .lua
            .load(key_order::with_ordered_tables(script))
            .set_mode(mlua::chunk::ChunkMode::Text);
        let chunk = chunk.set_name("=line ").into_function()?;
        self.compiled.insert(script.clone(), chunk.clone());
        Ok(chunk)
    }
}
