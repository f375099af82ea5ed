use std::{sync::Arc, time::Duration};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use towline_api::interpreter::Operation;

use super::{sandbox::call_within, *};

/// Calls a function with this body on the arguments `a` and `b`.
fn run(operation: Operation, body: &str, arguments: &[&Value]) -> Result<Value, ScriptError> {
    let script = &format!("function {}(a, b) {body} end", operation.function()).into();
    let [first, _] =
        call_within(Call { script, operation, arguments }, Duration::from_millis(200))?;
    Ok(first)
}

fn reflect(body: &str) -> Result<Value, ScriptError> {
    run(Operation::InterpretStatus, body, &[])
}

#[test]
fn a_manifest_comes_back_with_its_empty_values_and_large_integers() {
    let object = json!({
        "map": {}, "list": [], "items": [{"inner": {}}, {"inner": {"a": 1}}], "half": 0.5, "whole": 3,
        "large": [9_007_199_254_740_993_u64, 9_007_199_254_740_992_u64, u64::MAX, i64::MIN],
    });
    assert_eq!(run(Operation::Retain, "return a", &[&object, &json!({})]), Ok(object));
}

#[test]
fn results_follow_karmadas_rules() {
    for (body, expected) in [
        ("return {}", json!({})),
        ("return {a = {}, b = {c = {}}}", json!({"b": {}})),
        ("return {6 / 2 .. '', 7 / 2}", json!(["3", 3.5])),
        (
            "local t, keys = { }, '' for k in ('zamb'):gmatch('.') do t[k] = 1 end t.m = nil t[1] = 1 \
             for k in pairs(t) do keys = keys .. k end return keys",
            json!("1zab"),
        ),
        (
            "-- it's\n --[[ ' ]] return {'\\'{}', \"é{}\", [=[]]{}]=], type{}}",
            json!(["'{}", "é{}", "]]{}", "table"]),
        ),
        ("local t = {1} return {t, t}", json!([[1], [1]])),
        ("return {pcall(error, {code = 1})}", json!([false, {"code": 1}])),
        ("return {xpcall(error, function() return 'handled' end)}", json!([false, "handled"])),
        (
            "local t = {3, 1} table.insert(t, 1, 2) table.sort(t) return {unpack(t)}",
            json!([1, 2, 3]),
        ),
        ("return require('kube').resourceAdd('1Gi', nil, '512Mi')", json!("1536Mi")),
        ("return require('kube').getResourceQuantity('500m')", json!(0.5)),
        ("return {io == nil, os.execute == nil, debug == nil}", json!([true, true, true])),
    ] {
        assert_eq!(reflect(body), Ok(expected), "{body}");
    }
    let with_nulls = json!({"list": [1, null, 2], "gone": null});
    assert_eq!(run(Operation::Retain, "return a", &[&with_nulls]), Ok(json!({"list": [1, 2]})));
}

#[test]
fn a_mistake_is_named() {
    for (body, expected) in [
        ("return a.b", "failed: line 1: attempt to index local 'a' (a nil value)"),
        ("return return", "does not compile: line 1: unexpected symbol near 'return'"),
        ("loadstring('')", "failed: line 1: loadstring is not available to interpreters"),
        ("require('io')", "failed: line 1: there is no module io"),
        ("return {1, a = 2}", "returned a table with gaps, or with both numbers and text as keys"),
        ("return {print}", "returned a function, which JSON cannot hold"),
        ("return 0 / 0", "returned a number that is not finite"),
        (
            "local t = {} t.t = t return t",
            "returned a table that holds itself, or is over 120 deep",
        ),
        (
            "local t = {1} for i = 1, 60 do t = {t, t} end return t",
            "returned over the limit of 8 MiB",
        ),
        ("table.insert({}, -2^31, 1)", "failed: line 1: the position is out of range"),
        ("unpack({}, -2^31, 2^31 - 1)", "failed: line 1: too many results to unpack"),
    ] {
        assert_eq!(reflect(body).unwrap_err().to_string(), expected, "{body}");
    }
    let bytecode = "\x1bLuaQ".into();
    assert!(matches!(check(&bytecode, Operation::Retain, true), Err(ScriptError::Syntax(_))));
    assert_eq!(check(&"".into(), Operation::Retain, true), Err(ScriptError::NoFunction("Retain")));
}

#[test]
fn nothing_lets_a_script_outlast_its_budget() {
    let long = "local s = 'a' for i = 1, 16 do s = s .. s end";
    for body in [
        "while true do end".to_owned(),
        "while true do pcall(function() while true do end end) end".into(),
        "xpcall(function() while true do end end, function() while true do end end)".into(),
        "local function f() return f() end f()".into(),
        format!("{long} s:find('.-.-.-.-b')"),
        format!("{long} for _ in string.gfind(s, 'a*a*a*b') do end"),
        format!("{long} s = s .. s .. s .. s (s .. s):find(s .. 'b', 1, true)")
            .replace(" (s", "; (s"),
    ] {
        assert_eq!(reflect(&body), Err(ScriptError::OutOfTime), "{body}");
    }
    let grow = "local s = 'a' while true do s = s .. s end";
    for body in [grow.to_owned(), format!("while true do pcall(function() {grow} end) end")] {
        let script = &format!("function Retain() {body} end").into();
        let outcome = call(Call { script, operation: Operation::Retain, arguments: &[] });
        assert_eq!(outcome, Err(ScriptError::OutOfMemory), "{body}");
    }
    assert!(reflect("local function f() return 1 + f() end f()").is_err());
    assert!(reflect("local function f() table.sort({1, 2}, f) end f()").is_err());
}

#[test]
fn a_call_leaves_nothing_behind_for_the_next() {
    let body = "local seen = {left == nil, type('') == 'string', string.len ~= nil, require('kube').x == nil} \
        left = 1 string.len = nil require('kube').x = 1 type = nil return seen";
    assert_eq!(
        [reflect(body), reflect(body)],
        [(); 2].map(|()| Ok(json!([true, true, true, true])))
    );
}

#[test]
fn a_slow_call_gives_its_result_later() {
    let script: Arc<str> = "function Retain() while true do end end".into();
    let call = Call { script: &script, operation: Operation::Retain, arguments: &[] };
    assert_eq!(call_briefly(call), Err(ScriptError::Running));
    while call_briefly(call) == Err(ScriptError::Running) {
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(call_briefly(call), Err(ScriptError::OutOfTime));
}

const MATCHING: &str = "local function all(...) \
        local texts = {} for i = 1, select('#', ...) do texts[i] = tostring((select(i, ...))) end \
        return table.concat(texts, ',') \
    end \
    local each = {} for one, two in a[1]:gmatch(a[2]) do each[#each + 1] = all(one, two) end \
    return all(all(a[1]:find(a[2], b)), all(a[1]:find(a[2], b, true)), all(a[1]:match(a[2], b)), unpack(each))";

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn patterns_match_as_in_luas_own_library(
        subject in "[ab1 ()\\]-]{0,8}",
        pattern in r"\^?(a|b|1|\.|%d|%A|%s|%\(|\[ab\]|\[\^a-b\]|\[\]a-\]|\[%d\]|\(|\)|\(\)|%b\(\)|%f\[%w\]|%1|[*+?-]|\[|%){0,5}\$?",
        from in -3..10,
    ) {
        let lua = mlua::Lua::new();
        let own = lua.load(format!("local a, b = ... {MATCHING}"));
        let expected = own.call::<String>(([subject.as_str(), &pattern], from));
        let found = run(Operation::InterpretStatus, MATCHING, &[&json!([subject, pattern]), &json!(from)]);
        prop_assert_eq!(found.ok(), expected.ok().map(Value::from));
    }
}
