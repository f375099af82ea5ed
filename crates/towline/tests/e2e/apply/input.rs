//! Input that is bad, or only saved in another way.

use std::path::Path;

use super::shops::*;
use crate::support::*;

const CLEAN: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    é\n    two\n---\napiVersion: v1\nkind: Service\nmetadata:\n  name: b\nspec:\n  publishNotReadyAddresses: true\n";

/// With at most 1 GiB of address space.
async fn dry_run(flags: &[&str], path: &Path) -> Ran {
    let mut shell = command("sh");
    shell.args([
        "-c",
        "ulimit -v 1048576 && exec \"$@\"",
        "sh",
        TOWLINE,
        "apply",
        "web",
        "-n=a",
        "--all-clusters",
        "--dry-run",
    ]);
    run(shell.args(flags).arg("-f").arg(path)).await
}

#[tokio::test]
async fn a_file_gives_the_same_revision_however_it_is_saved() {
    let folder = scratch("saved");
    let expected = dry_run(&[], &write(folder.join("clean.yaml"), CLEAN)).await.ok();
    let objects = [
        SERVICE.object("b", json!({"spec": {"publishNotReadyAddresses": true}})),
        CONFIG_MAP.object("a", json!({"data": {"text": "é\ntwo\n"}})),
    ];
    let utf16 =
        [0xfeff].into_iter().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for variant in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes(),
        format!("---\n# Nothing.\n---\n\n{}---\n", CLEAN.replace("true", "yes")).into(),
        format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects})).into(),
        format!("{:#}\n{}\n", objects[0], objects[1]).into(),
        utf16,
    ] {
        assert_eq!(dry_run(&[], &write(folder.join("variant.yaml"), variant)).await.ok(), expected);
    }
    let tree = folder.join("tree");
    std::fs::create_dir_all(tree.join("inner")).unwrap();
    write(tree.join("inner/a.json"), objects[1].to_string());
    dry_run(&[], &tree).await.exits(2, "-R reads the folders within it");
    write(tree.join("b.yml"), objects[0].to_string());
    write(tree.join("README.md"), "not: [yaml");
    assert_eq!(dry_run(&["-R"], &tree).await.ok(), expected);
    let mut piped = command(TOWLINE);
    piped
        .args(["apply", "web", "-n=a", "--all-clusters", "--dry-run", "-f-"])
        .stdin(std::fs::File::open(folder.join("clean.yaml")).unwrap());
    assert_eq!(run(&mut piped).await.ok(), expected);
}

#[tokio::test]
async fn input_past_a_limit_is_refused_in_bounded_memory() {
    let folder = scratch("apply-limits");
    let many: String = (0..10_001)
        .map(|number| format!("---\n{}\n", config_map(&format!("c{number}"), "")))
        .collect();
    let aliases: String = (1..30)
        .map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1))
        .collect();
    for (contents, limit) in [
        (many, "line 20002, ConfigMap c10000: the application is over the limit of 10000 objects"),
        (config_map("a", &"x".repeat(3 << 20)).to_string(), "over the limit of 3 MiB"),
        (format!("l0: &l0 x\n{aliases}"), "over the limit"),
        ("[".repeat(1000), "nested over the limit"),
    ] {
        dry_run(&[], &write(folder.join("input.yaml"), contents)).await.exits(2, limit);
    }
    dry_run(&[], Path::new("/dev/zero")).await.exits(2, "over the limit of 128 MiB");
}

#[tokio::test]
async fn a_bad_file_names_its_place_and_writes_nothing() {
    let shops = Shops::new("mistaken", 0).await;
    let good = write(shops.folder.join("good.yaml"), CLEAN);
    let apply = async |contents: &str| {
        let bad = write(shops.folder.join("bad.yaml"), contents);
        shops
            .towline(&[
                "apply",
                "web",
                "--all-clusters",
                "-f",
                good.to_str().unwrap(),
                "-f",
                bad.to_str().unwrap(),
            ])
            .await
    };
    let mistyped = "\n---\napiVersion: v1\nkind: Pod\nmetadata: {name: p, labels: {version: 1}}\n";
    apply(mistyped).await.exits(2, "bad.yaml, line 3, Pod p: metadata.labels.version must be text");
    apply("# The download failed.\n").await.exits(2, "bad.yaml has no objects");
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {a: hunter}\n";
    for (right, wrong, message) in [
        ("stringData", "stringdata", "a Secret has no field stringdata"),
        ("Secret", "secret", "kind secret looks like a typo for Secret"),
        ("s}", "s, annotations: {towline.dev/kep: 'true'}}", "a typo for towline.dev/keep"),
    ] {
        assert!(!apply(&secret.replace(right, wrong)).await.exits(2, message).contains("hunter"));
    }
    apply("apiVersion: v2\nname: chart\nversion: 1.0.0\n").await.exits(2, "with --helm");
    apply("a: b\n c: d\n").await.exits(2, "line 2");
    let twice = apply("\napiVersion: v1\nkind: Service\nmetadata: {name: b, namespace: mistaken}")
        .await
        .exits(2, "Service mistaken/b is given twice");
    assert!(twice.contains("good.yaml, line 10") && twice.contains("bad.yaml, line 2"), "{twice}");
    shops.apply("web", &[], &["--all-clusters"]).await.exits(2, "no objects");
    shops.apply("web", &[config_map("a", "")], &["--clusters="]).await.exits(2, "is not a term");
    shops
        .apply("web", &[config_map("a", "")], &["--all-clusters", "--clusterset=typo"])
        .await
        .exits(2, "no cluster set typo");
    shops.until_hub_is_clean().await;
}

#[tokio::test]
async fn two_applies_at_once_give_one_whole_revision_or_a_conflict() {
    let shops = Shops::new("raced", 1).await;
    for round in 0..4 {
        let apply = async |person: &str| {
            let mark = format!("{person}{round}");
            let objects =
                [config_map("a", &mark), SECRET.object("b", json!({"stringData": {"key": mark}}))];
            let ran =
                shops.apply("web", &objects, &[&format!("--clusters=!{mark}"), "--yes"]).await;
            assert!(ran.code == Some(0) || ran.err.contains("someone else has changed"), "{ran:?}");
            (ran.code == Some(0)).then_some(mark)
        };
        let winners: [_; 2] = tokio::join!(apply("ada"), apply("bob")).into();
        shops.towline(&["rollout", "status", "web"]).await.ok();
        let mark = text(&shops.get(0, CONFIG_MAP, "a").await["data"]["key"]).to_owned();
        assert!(winners.contains(&Some(mark.clone())), "{winners:?} {mark}");
        assert_eq!(shops.local(0).secret("raced/b").await.text("key"), mark);
        assert_says(shops.team.api.get(PLACEMENT, "raced/web").await["spec"].to_string(), &mark);
    }
}
