//! The node, its images and its proxy pods.

use std::{
    ffi::OsStr,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use tokio::sync::Semaphore;
use towline_connect::Kubeconfig;
use towline_control::Scope;
use towline_sandbox::Assets;

use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real-node");
pub(super) const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Only the proxy pods know this name.
pub(super) const HIDDEN_SERVER: &str = "https://hidden.invalid:6443";
const NODE_ADDRESS: &str = "10.200.0.1";

/// Runs the calling test again in a network namespace with nothing but loopback, two tests at a
/// time. A client that lost its proxy would otherwise dial the node's address for real.
pub(super) async fn on_a_node(test: impl AsyncFnOnce(&Node)) {
    static TURNS: Semaphore = Semaphore::const_new(2);
    if std::env::var_os(WORLD_NAME).is_some() {
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        wait_longer_for_pods();
        return test(&Node::start().await).await;
    }
    let name = std::thread::current().name().unwrap().to_owned();
    Assets::locate_for_node(|_| {}).await.unwrap();
    let _turn = TURNS.acquire().await.unwrap();
    let mut again = Command::new("unshare");
    again.arg("--net").arg(std::env::current_exe().unwrap()).args(["--ignored", "--exact", &name]);
    let output = again
        .env(WORLD_NAME, name.replace("::", "-"))
        .stderr(std::process::Stdio::inherit())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

/// Shown even when the test passes. No test fails on a time.
pub(super) fn report_time(what: &str, since: std::time::Instant) {
    let line = format!("{what}: {:.1} s\n", since.elapsed().as_secs_f64());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub(super) struct Node {
    state: tempfile::TempDir,
    pub(super) kubeconfig: PathBuf,
    pub(super) api: Api,
}

impl Node {
    async fn start() -> Self {
        // The script needs a short path, for its sockets.
        let state = tempfile::Builder::new().prefix("towline-node-").tempdir().unwrap();
        let started = run(&mut script(state.path(), ["up"]).into()).await;
        if started.code != Some(0) {
            tear_down(state.path());
        }
        started.ok();
        let kubeconfig = state.path().join("kubeconfig");
        let api = Api::new(&Kubeconfig::read(&kubeconfig).unwrap().access(None).unwrap());
        let node = Self { state, kubeconfig, api };
        let program = std::env::var("TOWLINE_IMAGE_PROGRAM").unwrap_or(TOWLINE.into());
        node.build_image(&program, "1").await;
        node.ctr(&["images", "tag", "localhost/towline:1", "localhost/towline:2"]).await;
        node
    }

    /// From the Containerfile, with its build stage replaced: that one's base would have to be pulled.
    pub(super) async fn build_image(&self, program: &str, tag: &str) {
        let image = format!("localhost/towline:{tag}");
        let folder = self.state.path().join(format!("buildah-{tag}"));
        let (stage, archive) = (folder.join("stage"), folder.join("image.tar"));
        run(command(format!("{PROJECT}/packaging/stage-image"))
            .current_dir(PROJECT)
            .arg(program)
            .arg(stage.join("image")))
        .await
        .ok();
        let buildah = async |args: &[&str]| {
            let mut buildah = command("buildah");
            buildah.arg("--root").arg(folder.join("root")).arg("--runroot").arg(folder.join("run"));
            run(buildah.current_dir(PROJECT).arg("--storage-driver=vfs").args(args)).await.ok()
        };
        let context = format!("--build-context=build={}", stage.display());
        buildah(&[
            "build",
            "--isolation=chroot",
            "--pull-never",
            &context,
            &format!("--tag={image}"),
            "--file=Containerfile",
            "packaging",
        ])
        .await;
        buildah(&["push", &image, &format!("docker-archive:{}:{image}", archive.display())]).await;
        self.script(["import-image", archive.to_str().unwrap()]).await;
    }

    pub(super) async fn script<const N: usize>(&self, args: [&str; N]) -> String {
        run(&mut script(self.state.path(), args).into()).await.ok()
    }

    pub(super) async fn ctr(&self, args: &[&str]) -> String {
        run(&mut script(self.state.path(), [&["exec", "ctr", "-n", "k8s.io"], args].concat())
            .into())
        .await
        .ok()
    }

    pub(super) async fn towline(&self, args: &[&str]) -> Ran {
        towline(&self.kubeconfig, args).await
    }

    pub(super) async fn kubectl(&self, args: &[&str]) -> String {
        kubectl(&self.kubeconfig, args).await.ok()
    }

    /// Starts a tinyproxy pod, and returns its URL for other pods.
    pub(super) async fn start_proxy(&self, name: &str) -> String {
        self.script(["import-image", "localhost/tinyproxy:local", "/usr/bin/tinyproxy"]).await;
        let (path, labels) = (format!("default/{name}"), json!({"app": name}));
        self.api.create(CONFIG_MAP, &path, json!({"data": {"proxy.conf": "Port 8888\nTimeout 3600\nMaxClients 100\nLogLevel Connect\n"}})).await;
        let container = json!({
            "name": "proxy",
            "image": "localhost/tinyproxy:local",
            "args": ["-d", "-c", "/config/proxy.conf"],
            "volumeMounts": [{"name": "config", "mountPath": "/config"}],
        });
        let spec = json!({
            "containers": [container],
            "volumes": [{"name": "config", "configMap": {"name": name}}],
            "hostAliases": [{"ip": NODE_ADDRESS, "hostnames": ["hidden.invalid"]}],
            "terminationGracePeriodSeconds": 0,
        });
        self.api.create(POD, &path, json!({"metadata": {"labels": labels}, "spec": spec})).await;
        self.api
            .create(
                SERVICE,
                &path,
                json!({"spec": {"selector": labels, "ports": [{"port": 8888}]}}),
            )
            .await;
        self.api.until_condition(POD, &path, "Ready", "True").await;
        format!("http://{name}.default.svc:8888")
    }

    /// The arguments of `join` for a hub behind `proxy`.
    pub(super) async fn join_flags(hub: &Path, cluster: &str, proxy: &str) -> Vec<String> {
        let printed: Value =
            serde_json::from_str(&towline(hub, &["token", "-o", "json"]).await.ok()).unwrap();
        let given =
            ["hub-token", "ca-data"].map(|flag| format!("--{flag}={}", text(&printed[flag])));
        let own = [
            "join".into(),
            format!("--cluster-name={cluster}"),
            format!("--hub-apiserver={HIDDEN_SERVER}"),
            format!("--proxy-url={proxy}"),
            "--tls-server-name=kubernetes".into(),
        ];
        own.into_iter().chain(given).collect()
    }

    /// Those that are not being deleted.
    pub(super) async fn pods(&self, namespace: &str) -> Vec<Value> {
        let mut pods = self.api.list(POD, Scope::namespace(namespace)).await;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }
}

/// A Deployment whose pod really runs.
pub(super) fn sleeper(path: &str) -> Value {
    let mut deployment = deployment(path, "localhost/busybox:local");
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["containers"][0]["args"] = json!(["sleep", "3600"]);
    pod["terminationGracePeriodSeconds"] = 0.into();
    deployment
}

fn script(state: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut script = Command::new(SCRIPT);
    script
        .args(args)
        .env("NODE_STATE", state)
        .env("NODE_BIN", world().assets.program(""))
        .stdin(std::process::Stdio::null());
    script
}

/// Keeps the logs of the node and its pods.
fn tear_down(state: &Path) {
    let _ = Command::new("cp").arg("-r").arg(state.join("log")).arg(&world().folder).status();
    let _ = script(state, ["down"]).status();
}

impl Drop for Node {
    fn drop(&mut self) {
        tear_down(self.state.path());
    }
}
