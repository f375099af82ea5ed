//! Expressions with known results. `tests/e2e/cel.rs` compares many more with an API server.

use proptest::prelude::*;
use serde_json::json;

use super::*;

fn boolean(expression: &str) -> Result<bool, Error> {
    let object = json!({
        "spec": {"replicas": 3, "memory": "1Gi", "password": "hunter2"},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    let evaluate = |evaluator: &mut Evaluator<'_>| {
        evaluator.set("object", &object);
        evaluator.boolean(expression)
    };
    with_evaluator(evaluate).expect(expression)
}

#[test]
fn the_language_and_its_libraries_work() {
    for expression in [
        "object.spec.replicas - 1 == 2",
        "hasConditions(object.status) && !hasConditions(object.spec)",
        "object.status.conditions.filter(c, c.type == 'Ready').exists(c, c.status == 'True')",
        "has(object.spec.replicas) && !has(object.spec.other)",
        "object.?spec.?other.orValue(7) == 7",
        "quantity(object.spec.memory).isGreaterThan(quantity('1Mi'))",
        "'a,b'.split(',').join('-').replace('-', '+') == 'a+b'",
        "sets.contains([1, 2], [1]) && lists.range(3).size() == 3 && 'abc'.contains('b')",
        "object.?missing.deeper.orValue(7) == 7 && object.?spec.replicas.value() == 3",
        "object.missing == 1 || true",
        "[1, 2].contains(2) && object.spec.contains('replicas') && max(1, 2) == 2 && min([3, 4]) == 3",
    ] {
        assert_eq!(boolean(expression), Ok(true), "{expression}");
    }
}

#[test]
fn a_name_that_can_never_resolve_is_found_before_any_run() {
    let checked = |source: &str| {
        let run = |evaluator: &mut Evaluator<'_>| {
            evaluator
                .add_placement_functions()
                .set([("load".into(), json!([{"name": "cpu", "value": 3}]))].into());
            evaluator.set("c", &json!({"spec": {"json": "{\"n\": [1]}", "v": "v1.31.2"}}));
            let has_field = |path: &[&str]| path[0] == "spec" && path.last() != Some(&"typo");
            evaluator
                .compile_for(source, &Variable { name: "c", has_field: &has_field })
                .map(|program| evaluator.holds(&program))
        };
        with_evaluator(run).unwrap().map_err(|error| error.to_string())
    };
    for source in [
        "c.scores('load').filter(s, s.name == 'cpu').all(s, s.value == 3)",
        "c.spec.json.parseJSON().n[0] == 1.0 && c.spec.json.parseJSON().n[0] == 1 && 1 in c.spec.json.parseJSON().n && 1.5 != 1",
        "semver(c.spec.v, true).isGreaterThan(semver('1.30.0')) && c.spec.v.matches('^v1') && c.spec.v.startsWith('v')",
        "!has(c.spec.typo) && c.?other.orValue(1) == 1 && size([1].map(ip, ip)) == 1 && [1].exists_one(c, c == 1)",
        "sets.contains([1], [1]) && ip('10.0.0.1').family() == 4 && cidr('10.0.0.0/8').containsIP('10.0.0.1')",
        "int('1') == 1 && string(1) == '1' && double(1) == 1.0 && timestamp('2030-01-01T00:00:00Z').getFullYear() == 2030",
        "optional.of(1).hasValue() && url('https://a/b').getHost() == 'a' && !format.dns1123Label().validate('a').hasValue()",
        "[2, 1].max() == 2 && 'a1'.find('[0-9]') == '1' && duration('1m') > duration('1s') && 'A'.lowerAscii() in ['a']",
    ] {
        assert_eq!(checked(source), Ok(Ok(true)), "{source}");
    }
    for (source, problem) in [
        ("cc.spec", "undeclared reference to cc"),
        ("[1].all(x, true) && x", "undeclared reference to x"),
        ("c.spec.v.startWith('v')", "undeclared reference to startWith()"),
        ("c.spec.typo.deeper == 1", "c has no field spec.typo"),
    ] {
        assert_eq!(checked(source), Err(problem.into()));
    }
    assert!(
        checked("c.scores('absent').size() > 0").unwrap().is_err()
            && checked("'{'.parseJSON() == 1").unwrap().is_err()
    );
}

#[test]
fn an_expression_cannot_take_unbounded_time_or_memory() {
    let digits = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    for expression in [
        format!("{}true{} || true", format!("{digits}.all(x, ").repeat(12), ")".repeat(12)),
        format!("['{}']{}.size() > 0", "x".repeat(64), ".map(s, s + s + s + s)".repeat(25)),
        format!("[1]{}.size() > 0", ".map(s, [s, s, s, s])".repeat(25)),
        "lists.range(9000000000).size() > 0".into(),
        format!(
            "'{0}'{1} == ''",
            "x".repeat(200),
            format!(".replace('x', '{}')", "x".repeat(200)).repeat(6)
        ),
    ] {
        assert!(matches!(boolean(&expression), Err(Error::TooCostly(_))), "{expression}");
    }
    assert_eq!(boolean(&"1 + ".repeat(3000)), Err(Error::TooLong));
    assert_eq!(boolean(&format!("{}1 > 0", "1+".repeat(4000))), Err(Error::TooDeep));
    assert_eq!(
        boolean(&format!("{}true{}", "(".repeat(4000), ")".repeat(4000))),
        Err(Error::TooDeep)
    );
}

#[test]
fn a_mistake_is_an_error_that_quotes_no_value() {
    for expression in [
        "",
        "object.",
        "A{b: 1}",
        "1",
        "object.spec.password + 1 == 2",
        "int(object.spec.password) > 0",
        "1 / 0 == 1",
        "object.spec.replicas.x",
        "object.missing",
        "object.spec[object.spec.password]",
        "quantity(object.spec.password).isInteger()",
    ] {
        let error = boolean(expression).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[track_caller]
fn assert_all_hold(expressions: &[&str]) {
    for expression in expressions {
        assert_eq!(boolean(expression), Ok(true), "{expression}");
    }
}

#[test]
fn a_term_that_decides_outweighs_one_that_fails() {
    assert_all_hold(&[
        "[{'type':'A'},{'type':'B','reason':'R'}].exists(c, c.reason == 'R')",
        "![{'type':'A'},{'type':'B','reason':'R'}].all(c, c.reason == 'S')",
        "!(object.missing && false) && (true ? true : object.missing)",
        "optional.of(1).orValue(1 / 0) == 1",
    ]);
    for expression in
        ["[{}, {'a': 2}].exists(c, c.a == 1)", "[{}, {'a': 1}].exists_one(c, c.a == 1)"]
    {
        assert_eq!(boolean(expression), Err(Error::Evaluation("no such key: a".into())));
    }
}

#[test]
fn values_are_those_of_kubernetes() {
    assert_all_hold(&[
        "size('héé') == 3 && 'héé!'.indexOf('!') == 3 && 'héé'.substring(1, 2) == 'é'",
        "type(object.spec) == map && type(duration('1s')) == google.protobuf.Duration",
        "string(duration('90s')) == '90s' && string(1e6) == '1e+06' && string(true) == 'true'",
        "timestamp('2030-07-01T12:00:00Z').getHours('America/New_York') == 8",
        "timestamp('2030-01-01T00:00:00Z').getFullYear('-00:30') == 2029",
        "timestamp('9999-12-31T23:59:59Z').getFullYear('+01:00') == 10000",
        "{'a':1} == {'a':1.0} && {1: 'a'}[1.0] == 'a' && 1u in [1] && -1 < 0u",
        "!!true",
        "--1 == 1 && -9223372036854775808 < 0",
        r"!'٣'.matches(r'\d') && '&'.matches('[a&&b]') && 'a{,2}'.matches('^a{,2}$')",
        "'É'.matches('(?i)é') && 'a\\n'.matches('(?s:a.)')",
        "url('https://A:443/a/../b c').getHost() == 'A:443'",
        "!quantity('1000m').isInteger() && quantity('1.5Gi') == quantity('1536Mi')",
        "semver('1.2.3+a') == semver('1.2.3+b')",
        "'%.1f %s'.format([1234.56, {'a': [1]}]) == '1,234.6 {\"a\":[1]}'",
        "{'a': 1, 'b': 2}.transformMap(k, v, v > 1, k) == {'b': 'b'} && [5].all(i, v, i < v)",
    ]);
}

/// The API server of the end-to-end tests lacks these, so only this test has them.
#[test]
fn newer_and_added_functions_work() {
    assert_all_hold(&[
        "[3, 1, 2].sort() == [1, 2, 3] && ['bb', 'a'].sortBy(s, size(s)) == ['a', 'bb']",
        "[1, 2, 1.0].distinct() == [1, 2] && [1, 2].reverse() == [2, 1] && 'hé'.reverse() == 'éh'",
        "[[1], [[2]]].flatten() == [1, [2]] && [[1], [[2]]].flatten(2) == [1, 2]",
        "[1, 2, 3].slice(1, 3) == [2, 3] && lists.range(2) == [0, 1]",
        "math.greatest(1, 2.5) == 2.5 && math.least([2, 1u]) == 1 && math.round(-1.5) == -2.0",
        "math.bitAnd(6, 3) == 2 && math.bitShiftLeft(1, 64) == 0 && math.sqrt(4) == 2.0",
        "base64.encode(b'a') == 'YQ==' && base64.decode('YQ') == b'a'",
        "jsonpatch.escapeKey('a/~') == 'a~1~0' && quantity('-1').sign() == -1",
        "isIPv4('1.2.3.4') && !isIPv6('1.2.3.4') && isCIDRv6('::/0') && !isCIDRv4('::/0')",
    ]);
    for expression in ["[1, 'a'].sort()", "[1].slice(1, 0)", "[1].flatten(-1)", "math.least([])"] {
        let result = boolean(&format!("{expression} != null"));
        assert!(matches!(result, Err(Error::Evaluation(_))), "{expression}");
    }
}

#[test]
fn what_is_unsupported_or_malformed_is_refused_by_name_even_where_it_is_not_reached() {
    for (expression, problem) in [
        ("google.protobuf.Int32Value{value: 1}", "not supported: google.protobuf.Int32Value"),
        ("object.`a-b`", "names in backquotes are not supported"),
        ("cel.bind(x, 1, x)", "undeclared reference to cel.bind()"),
        ("authorizer.path('/').check('get').allowed()", "undeclared reference to allowed()"),
        ("oldObject", "undeclared reference to oldObject"),
        ("'{}'.parseJSON()", "undeclared reference to parseJSON()"),
        ("sum(1, 2)", "sum()"),
        ("'a'.matches('(?x)a')", "invalid argument of matches()"),
        ("duration('1d')", "invalid argument of duration()"),
        ("has(object)", "has() takes one field"),
        ("\n  )", "expected a value (line 2, column 3)"),
    ] {
        match boolean(&format!("true || {expression}")) {
            Err(Error::Syntax(message)) => assert!(message.contains(problem), "{message}"),
            other => panic!("{expression}: {other:?}"),
        }
    }
}

#[test]
fn a_function_that_multiplies_its_input_is_charged_first() {
    let long_text = "lists.range(9000).map(i, 'abcdefghijklmnop').join()";
    for body in [
        "text.replace('', text)",
        "text.split('').join(text)",
        "text.matches('(a{100}b{100}){50}')",
        "text.matches(text)",
        "sets.equivalent(text.split(''), text.split(''))",
        "lists.range(9000).distinct()",
        "lists.range(9000).map(i, text).sort()",
        "lists.range(9000).transformMapEntry(i, v, {i: text})",
        "'%s'.format([lists.range(150000).map(i, 1e308)])",
    ] {
        let expression = format!("[{long_text}].all(text, {body} == 0 || true)");
        assert!(matches!(boolean(&expression), Err(Error::TooCostly(_))), "{body}");
    }
}

#[test]
fn looking_into_a_large_object_is_cheap_and_a_spent_budget_can_be_renewed() {
    let run = |evaluator: &mut Evaluator<'_>| {
        evaluator.set("object", &json!({"items": vec![json!({"text": "x".repeat(1000)}); 2000]}));
        let cheap = "object.items.all(item, size(object.items) > 0 && 'items' in object)";
        assert_eq!(evaluator.boolean(cheap), Ok(true));
        let costly = evaluator.boolean("object.items.all(item, object == object)");
        assert_eq!(costly, Err(Error::TooCostly("2000000 units".into())));
        assert_eq!(evaluator.boolean("true"), costly);
        evaluator.renew_budget();
        assert_eq!(evaluator.boolean(cheap), Ok(true));
    };
    with_evaluator(run).unwrap();
}

#[test]
fn long_chains_and_deep_values_fit_the_stack() {
    let wrap = format!(".map(x, {}x{})", "[".repeat(30), "]".repeat(30));
    assert_all_hold(&[
        &format!("{}true", "false || ".repeat(900)),
        &format!("{}true", "!".repeat(8000)),
        &format!("[1]{}.all(x, x == x && '%s'.format([x]) != '')", wrap.repeat(30)),
    ]);
    for expression in
        ["[".repeat(8000), "true ? 1 : ".repeat(700), format!("a{}", ".a".repeat(4000))]
    {
        assert_eq!(boolean(&expression), Err(Error::TooDeep));
    }
}

proptest! {
    #[test]
    fn no_text_stops_a_function_that_parses_it(text in r"(\\|\[|\]|[(){}?*^:.,/%+@#=-]|[019]{1,20}|[ETZehpsx]|Ki|é|2024-01-01T|a://){0,8}") {
        let evaluate = |evaluator: &mut Evaluator<'_>| {
            evaluator.set("t", &json!(text));
            evaluator.boolean(
                "t.matches(t) || url(t).getQuery() || quantity(t).add(1).isLessThan(quantity(t)) \
                || duration(t) || timestamp(t) || timestamp(0).getHours(t) || semver(t, true) \
                || cidr(t) || t.format([1.5, t]) || t.lastIndexOf('é', 1) || t.split('', 2) \
                || format.datetime().validate(t) || format.dns1123LabelPrefix().validate(t) || true",
            )
        };
        prop_assert_eq!(with_evaluator(evaluate), Ok(Ok(true)));
    }

    #[test]
    fn nothing_that_users_type_stops_the_interpreter(text in r#"(object|\.spec|\.|\?|\[|\]|\(|\)|\{|\}|:|,|==|-|!|1|'|'a'|\\|size|\.all\(x,|é| ){0,8}"#) {
        let evaluate = |evaluator: &mut Evaluator<'_>| evaluator.boolean(&text);
        prop_assert!(with_evaluator(evaluate).is_ok());
    }
}
