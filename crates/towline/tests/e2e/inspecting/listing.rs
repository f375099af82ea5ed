//! `get`, and how the command line fits into a shell.

use towline_sandbox::Program;

use crate::support::*;

#[tokio::test]
async fn get_covers_every_kind_and_format() {
    let (hub, team) = (paper_hub(), Team::new(paper_hub(), "listing").await);
    team.add_plain(&["a"]).await;
    team.place("p", json!({}), "a").await;
    for crd in [towline_api::hub_crds(), towline_api::propagation_crds()].concat() {
        assert!(crd.spec.versions.iter().all(|version| {
            version.additional_printer_columns.as_ref().is_some_and(|columns| !columns.is_empty())
        }));
        hub.towline(&["get", &crd.spec.names.kind, "-A", "-o", "wide"]).await.ok();
    }
    team.until_reason(PLACEMENT, "p", "PlacementSatisfied", "AllDecisionsScheduled").await;
    let cells = |table: String| -> Vec<Vec<String>> {
        table
            .lines()
            .map(|line| line.split_whitespace().take(4).map(str::to_owned).collect())
            .collect()
    };
    for args in [
        &["get", "placements", "-n", "listing"][..],
        &["get", "mclset", "-o", "name", "listing"],
        &["get", "placement/p", "-n", "listing", "-o", "name"],
    ] {
        assert_eq!(
            cells(hub.towline(args).await.ok()),
            cells(kubectl(&hub.plane.kubeconfig, args).await.ok())
        );
    }
    let selected = hub
        .towline(&["get", "clusters", "-l", &format!("{SET_LABEL}=listing"), "-o", "wide"])
        .await
        .ok();
    assert!(
        selected.lines().count() == 2
            && selected.contains("PROXY")
            && selected.contains("listing-a"),
        "{selected}"
    );
    hub.towline(&["get", "placements", "p"])
        .await
        .fails_with("in namespace default is named \"p\"");
    hub.towline(&["get", "pods"]).await.fails_with("none of Towline's kinds");
    hub.towline(&["get", "clusters", "-l", "a b c"]).await.fails_with("400");

    let watcher = Program::new("watcher", TOWLINE, &scratch("listing")).args([
        "get",
        "placements",
        "-n",
        "listing",
        "-w",
    ]);
    let watcher = world().group.start(watcher.flag("kubeconfig", &hub.plane.kubeconfig)).unwrap();
    let shows =
        async |words: &str| until(words, async || watcher.log(), |log| log.contains(words)).await;
    shows("AllDecisionsScheduled").await;
    team.apply(PLACEMENT, "p", json!({"numberOfClusters": 2})).await;
    shows("NotAllDecisionsScheduled").await;
    team.api.delete(PLACEMENT, "listing/p").await;
    assert_eq!(shows("(deleted)").await.matches("NAME").count(), 1);
}

#[tokio::test]
async fn it_runs_as_a_kubectl_plugin_and_completes_in_bash() {
    let folder = scratch("plugin");
    std::os::unix::fs::symlink(TOWLINE, folder.join("kubectl-towline")).unwrap();
    let plugin = async |args: &[&str]| {
        run(command(world().assets.program("kubectl"))
            .env("PATH", &folder)
            .env("KUBECONFIG", &hub().plane.kubeconfig)
            .arg("towline")
            .args(args))
        .await
        .ok()
    };
    assert_says(plugin(&["get", "sets", "-o", "name"]).await, "/global");
    assert_says(plugin(&["diff", "--help"]).await, "  kubectl towline diff -f rollout.yaml");

    let script = write(
        folder.join("completion"),
        run(command(TOWLINE).args(["completion", "bash"])).await.ok(),
    );
    for (words, expected) in [("towline doc", "doctor\n"), ("towline get roll", "rollouts\n")] {
        let press_tab = format!(
            "source \"$0\"; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _towline towline \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[*]}}\""
        );
        assert_eq!(run(command("bash").args(["-c", &press_tab]).arg(&script)).await.ok(), expected);
    }
}

#[tokio::test]
async fn no_command_minds_a_closed_pipe() {
    for args in [
        &["status"][..],
        &["doctor"],
        &["get", "sets"],
        &["get", "sets", "-w"],
        &["completion", "zsh"],
        &["--help"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut program = command(TOWLINE);
        program
            .args(args)
            .env("KUBECONFIG", &hub().plane.kubeconfig)
            .stdout(writer)
            .stderr(std::process::Stdio::piped());
        let output = tokio::time::timeout(LIMIT, program.spawn().unwrap().wait_with_output())
            .await
            .unwrap()
            .unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    }
}

#[tokio::test]
#[ignore = "needs the package bsdutils, for a terminal"]
async fn a_terminal_gets_colour_unless_no_color_is_set() {
    for (no_color, has_colour) in [("", true), ("1", false)] {
        let mut script = command("script");
        script
            .args(["--quiet", "--command", "\"$PROGRAM\" doctor", "/dev/null"])
            .env("PROGRAM", TOWLINE)
            .env("TERM", "xterm");
        let said = run(script.env("KUBECONFIG", &hub().plane.kubeconfig).env("NO_COLOR", no_color))
            .await
            .ok();
        assert_eq!(
            (said.contains("name lookup"), said.contains('\x1b')),
            (true, has_colour),
            "{said}"
        );
    }
}
