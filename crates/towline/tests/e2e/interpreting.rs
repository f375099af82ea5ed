//! `towline interpret`, on our example and on Karmada's own scripts and cases.

use std::path::{Path, PathBuf};

use towline_api::Amount;

use crate::support::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/interpreter.yaml");

async fn interpret(file: &Path, args: &[&str]) -> Ran {
    run(command(crate::TOWLINE).args(["interpret", "-f"]).arg(file).args(args)).await
}

#[tokio::test]
async fn scripts_are_checked_and_run_offline_and_a_failure_exits_with_1() {
    let folder = scratch("interpreting");
    let example = Path::new(EXAMPLE);
    let checked = interpret(example, &["--check"]).await.ok();
    assert_eq!([checked.matches("PASS").count(), checked.matches("UNSET").count()], [7, 1]);
    let as_saved = format!(
        "\u{feff}---\r\n{}",
        std::fs::read_to_string(example).unwrap().replace('\n', "\r\n")
    );
    assert_eq!(
        interpret(&write(folder.join("saved.yaml"), &as_saved), &["--check"]).await.ok(),
        checked
    );

    let pool = "{apiVersion: example.com/v1, kind: WorkerPool, spec: {size: 3, template: {spec: {nodeSelector: {a: b}}}}}";
    let pool = write(folder.join("pool.yaml"), pool);
    let with_pool = async |file: &Path, args: &[&str]| {
        interpret(file, &[args, &["--desired-file", pool.to_str().unwrap()]].concat()).await
    };
    let counted = with_pool(example, &["--operation", "interpretreplica"]).await.ok();
    assert_says(&counted, "# [1/2] replica:\n---\n3\n");
    assert_says(&counted, "nodeSelector:");
    with_pool(example, &["--operation", "Retain"])
        .await
        .fails_with("needs --desired-file and --observed-file");
    with_pool(example, &["--operation", "InterpretComponent"])
        .await
        .fails_with("no customization has a script GetComponents");

    let changed =
        |from: &str, to: &str| write(folder.join("changed.yaml"), as_saved.replace(from, to));
    let failing = changed("pool.spec.size,", "pool.spec.no.size,");
    with_pool(&failing, &["--operation", "InterpretReplica"])
        .await
        .fails_with("line 3: attempt to index field 'no'");
    interpret(&changed("function Retain", "function Keep"), &["--check"])
        .await
        .exits(1, "defines no function Retain");
    interpret(&changed("retention", "retain"), &["--check"])
        .await
        .fails_with("has no field spec.customizations.retain");
}

#[tokio::test]
#[cfg_attr(not(karmada_source), ignore = "needs KARMADA_SOURCE")]
async fn karmadas_cases_pass_with_its_scripts_unchanged() {
    let source = PathBuf::from(std::env::var_os("KARMADA_SOURCE").unwrap());
    let bundled = source.join("pkg/resourceinterpreter/default/thirdparty/resourcecustomizations");
    let kinds = children(&bundled).into_iter().flat_map(|group| children(&group));
    let folder = scratch("karmadas-cases");
    let mut count = 0;
    let mut failures = Vec::new();
    for kind in kinds.flat_map(|version| children(&version)) {
        let scripts = kind.join("customizations.yaml");
        interpret(&scripts, &["--check"]).await.ok();
        for file in children(&kind.join("testdata")) {
            let cases = towline_connect::from_yaml_with_lines(&std::fs::read(&file).unwrap());
            for (line, case) in cases.unwrap().into_iter().filter(|(_, case)| !case.is_null()) {
                count += 1;
                if let Some(found) = failure(&scripts, &case, &folder).await {
                    failures.push(format!(
                        "{}:{line}\n{}\n{found}",
                        file.display(),
                        case["output"]
                    ));
                }
            }
        }
    }
    assert!(
        count > 0 && failures.is_empty(),
        "{} of {count}: {}",
        failures.len(),
        failures.join("\n\n")
    );
    eprintln!("{count} cases pass");
}

fn children(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// What the command said, if that is not what the case expects.
async fn failure(scripts: &Path, case: &Value, folder: &Path) -> Option<String> {
    let share = case["inputReplicas"].as_u64().unwrap_or(0);
    let mut args = vec![
        format!("--operation={}", text(&case["operation"])),
        format!("--desired-replica={share}"),
        "--output=json".into(),
    ];
    for (field, flag) in
        [("desiredObj", "desired"), ("observedObj", "observed"), ("statusItems", "status")]
    {
        if !case[field].is_null() {
            let file = write(folder.join(flag), case[field].to_string());
            args.push(format!("--{flag}-file={}", file.display()));
        }
    }
    let ran = interpret(scripts, &args.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let Ok(found) = serde_json::from_str::<Value>(&ran.out) else { return Some(ran.err) };
    let is_right = |(key, expected): (&String, &Value)| match &**key {
        "requires" | "components" | "dependencies" => {
            as_go_reads(expected) == as_go_reads(&found[key])
        }
        _ => is_same(expected, &found[key]),
    };
    (!case["output"].as_object().into_iter().flatten().all(is_right)).then(|| found.to_string())
}

fn is_same(expected: &Value, found: &Value) -> bool {
    match (expected, found) {
        (Value::Object(one), Value::Object(other)) => {
            one.keys().chain(other.keys()).all(|key| is_same(&expected[key], &found[key]))
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_same(a, b))
        }
        _ => expected == found || expected == "{{EXCLUDE}}",
    }
}

/// Karmada compares these as Go's types: quantities by value, lists sorted, and empty as absent.
fn as_go_reads(value: &Value) -> Value {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let read = fields.iter().map(|(key, field)| (key.clone(), as_go_reads(field)));
            let kept: serde_json::Map<_, _> = read.filter(|(_, field)| !field.is_null()).collect();
            if kept.is_empty() { Value::Null } else { kept.into() }
        }
        Value::Array(list) if !list.is_empty() => {
            let mut list: Vec<_> = list.iter().map(as_go_reads).collect();
            list.sort_by_key(Value::to_string);
            list.into()
        }
        Value::Object(_) | Value::Array(_) => Value::Null,
        _ => match value.as_str().map_or(value.to_string(), str::to_owned).parse::<Amount>() {
            Ok(amount) if amount.millis() == 0 => Value::Null,
            Ok(amount) => amount.millis().to_string().into(),
            Err(_) => value.clone(),
        },
    }
}
