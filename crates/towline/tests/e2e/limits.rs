//! Input past the limits, under a cap on memory and processor time that a runaway would hit.

use crate::support::*;

async fn capped(args: &[&str]) -> Ran {
    let script = "ulimit -d 300000 && ulimit -t 30 && exec \"$0\" \"$@\"";
    run(command("sh").args(["-c", script, TOWLINE]).args(args)).await
}

#[tokio::test]
async fn an_oversized_or_deep_file_is_refused_with_its_limit() {
    let (folder, kubeconfig) = (scratch("limits"), hub().plane.kubeconfig.to_str().unwrap());
    let aliases: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    for (name, contents, limit) in [
        ("large", "#".repeat(17 << 20), "limit of 16 MiB"),
        ("deep", format!("a: {}", "[".repeat(1 << 20)), "limit of 64 levels"),
        (
            "indented",
            (0..2000).map(|level| format!("{}a:\n", " ".repeat(level))).collect(),
            "limit of 64 levels",
        ),
        ("aliased", format!("a0: &a0 [x]\n{aliases}"), "over the limit"),
        ("wide", format!("a: [{}]", "{a: 0},".repeat(2 << 20)), "limit of 250000 values"),
    ] {
        let file = write(folder.join(name), contents);
        let file = file.to_str().unwrap();
        capped(&["get", "clusters", "--kubeconfig", file]).await.fails_with(limit);
        capped(&["explain", "-f", file, "--kubeconfig", kubeconfig]).await.fails_with(limit);
    }
    capped(&["get", "clusters", "--kubeconfig=/dev/zero"]).await.fails_with("limit of 16 MiB");
}

#[tokio::test]
async fn an_oversized_deep_or_costly_expression_is_refused_with_its_limit() {
    let (folder, kubeconfig) =
        (scratch("expression-limits"), paper_hub().plane.kubeconfig.to_str().unwrap());
    Team::new(paper_hub(), "limits").await.add_plain(&["a"]).await;
    for (expression, limit) in [
        ("1 + ".repeat(1 << 20), "8192"),
        (format!("{}true{}", "(".repeat(4000), ")".repeat(4000)), "64"),
        (
            format!("['{}']{}.size() > 0", "x".repeat(64), ".map(s, s + s + s + s)".repeat(25)),
            "cost limit",
        ),
    ] {
        let spec = json!({"predicates": [{"requiredClusterSelector": {"celSelector": {"celExpressions": [expression]}}}]});
        let file = write(
            folder.join("placement"),
            PLACEMENT.object("limits/p", json!({"spec": spec})).to_string(),
        );
        capped(&["explain", "-f", file.to_str().unwrap(), "--kubeconfig", kubeconfig])
            .await
            .fails_with(limit);
    }
}
