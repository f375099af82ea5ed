//! Helm charts and kustomizations, with the real programs.

use std::path::{Path, PathBuf};

use super::shops::*;
use crate::support::*;

const WEB: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: {helm.sh/chart: "{{ .Chart.Name }}-{{ .Chart.Version }}"}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: {{ .Values.image }}
          args: [sleep, "3600"]
          env: [{name: VERSION, value: "{{ .Values.version }}"}]
"#;

const HOOKS: &str = r#"
{{- range $name, $hook := dict "migrate" "pre-install,pre-upgrade" "seed" "post-install" "backup" "pre-upgrade" "check" "test" "drop" "pre-delete" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations: {helm.sh/hook: "{{ $hook }}"}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: {{ $.Values.hookImage }}
          args: ["true"]
{{- end }}
{{- if .Values.generate }}
---
apiVersion: v1
kind: Secret
metadata: {name: generated}
stringData: {password: "{{ randAlphaNum 20 }}", user: fixed}
{{- end }}
"#;

/// A chart with a Deployment and five hooks. Its values are `image`, `hookImage` and `version`.
pub(crate) fn write_chart(folder: &Path) -> PathBuf {
    let chart = folder.join("chart");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    write(chart.join("Chart.yaml"), "apiVersion: v2\nname: till\nversion: 1.2.3\n");
    write(
        chart.join("values.yaml"),
        "image: localhost/busybox:local\nhookImage: localhost/busybox:local\nversion: 1\n",
    );
    write(chart.join("templates/web.yaml"), WEB);
    write(chart.join("templates/hooks.yaml"), HOOKS);
    chart
}

impl Shops<'_> {
    async fn with_programs(&self, path: &Path, args: &[&str]) -> Ran {
        run(self.command(args).env("PATH", path).env("HOME", &self.folder)).await
    }

    async fn helm(&self, flags: &[&str]) -> Ran {
        let chart = write_chart(&self.folder);
        self.with_programs(
            template_programs(),
            &[&["apply", "till", "--helm", chart.to_str().unwrap()], flags].concat(),
        )
        .await
    }

    /// The UID of each hook's Job on the first cluster, or nothing.
    async fn runs(&self) -> [String; 5] {
        let run = async |name| text(&self.get(0, JOB, name).await["metadata"]["uid"]).to_owned();
        futures::future::join_all(["migrate", "seed", "backup", "check", "drop"].map(run))
            .await
            .try_into()
            .unwrap()
    }
}

#[tokio::test]
async fn a_charts_hooks_run_once_for_each_revision_or_once_in_all() {
    let shops = Shops::new("chart", 1).await;
    shops
        .helm(EVERYWHERE)
        .await
        .exits(0, "Job drop is left out, because Towline runs no pre-delete hook");
    let installed = shops.runs().await;
    assert_eq!(installed.clone().map(|uid| !uid.is_empty()), [true, true, false, false, false]);
    assert_says(shops.towline(&["get", "apps", "-o=wide"]).await.ok(), "till-1.2.3");

    let values = write(shops.folder.join("values.yaml"), "version: 2\n");
    shops.helm(&["--values", values.to_str().unwrap(), "--wait"]).await.ok();
    let upgraded = shops.runs().await;
    assert!(upgraded[0] != installed[0] && !upgraded[2].is_empty(), "{upgraded:?}");
    shops.helm(&["--set=version=2", "--wait"]).await.exits(0, "till is unchanged");
    assert_eq!(shops.runs().await, upgraded);

    shops.towline(&["rollout", "undo", "till"]).await.ok();
    shops.towline(&["rollout", "status", "till"]).await.ok();
    assert_eq!(container(&shops.get(0, DEPLOYMENT, "web").await)["env"][0]["value"], "1");
    assert_ne!(shops.runs().await[0], upgraded[0]);
    let warning = shops
        .helm(&["--set=hookImage=other:2,generate=true", "--wait"])
        .await
        .exits(0, "new values on each run");
    assert_says(warning, ": Secret generated .stringData.password.");
    assert_eq!(shops.runs().await[1], installed[1], "the hook for installation ran again");

    shops.towline(&["delete", "till", "--wait"]).await.ok();
    assert_eq!(shops.runs().await, [""; 5]);
}

#[tokio::test]
async fn a_failing_migration_leaves_the_old_image_and_stops_at_the_canary() {
    let shops = Shops::new("migration", 2).await;
    shops.helm(&["--set=image=web:1", "-l=ring", "--canary=ring=canary", "--wait"]).await.ok();
    let untouched = shops.works(1).await;
    let stopped = shops
        .helm(&["--set=image=web:2,hookImage=hook:simulate-crash", "--wait"])
        .await
        .exits(1, "has stopped");
    assert_says(stopped, "migration-0 failed: Job migration/");
    for number in 0..2 {
        assert_eq!(image_of(&shops.get(number, DEPLOYMENT, "web").await), "web:1");
    }
    assert_eq!(shops.works(1).await[0]["spec"], untouched[0]["spec"]);
    shops.helm(&["--set=image=web:2", "--wait"]).await.ok();
    assert_eq!(image_of(&shops.get(1, DEPLOYMENT, "web").await), "web:2");
}

#[tokio::test]
async fn a_kustomization_ships_with_either_program_and_a_missing_one_is_named() {
    let shops = Shops::new("kustomized", 1).await;
    write(shops.folder.join("web.yaml"), deployment("web", "web:0").to_string());
    let apply = async |program: &str, tag: &str| {
        write(
            shops.folder.join("kustomization.yaml"),
            format!("resources: [web.yaml]\nimages: [{{name: web, newTag: '{tag}'}}]\n"),
        );
        let path = shops.folder.join(program);
        std::fs::create_dir(&path).unwrap();
        std::os::unix::fs::symlink(template_programs().join(program), path.join(program)).unwrap();
        shops
            .with_programs(
                &path,
                &[&["apply", "web", "-k", shops.folder.to_str().unwrap()], EVERYWHERE].concat(),
            )
            .await
    };
    for (program, tag) in [("kustomize", "1"), ("kubectl", "2")] {
        apply(program, tag).await.ok();
        assert_eq!(image_of(&shops.get(0, DEPLOYMENT, "web").await), format!("web:{tag}"));
    }
    shops.towline(&["rollout", "undo", "web"]).await.ok();
    shops.local(0).until(DEPLOYMENT, "kustomized/web", |web| image_of(web) == "web:1").await;
    apply("helm", "3").await.exits(2, "Install one from https://");
    shops
        .with_programs(&shops.folder.join("kubectl"), &["apply", "web", "--helm=chart"])
        .await
        .exits(2, "https://helm.sh/");
    shops.towline(&["delete", "web", "--wait"]).await.ok();
    assert!(shops.get(0, DEPLOYMENT, "web").await.is_null());
}
