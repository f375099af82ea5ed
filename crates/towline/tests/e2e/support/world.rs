//! The control planes that tests run on. They end with the test process.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
};

use serde_json::{Value, json};
use towline_control::lock;
use towline_sandbox::{
    Assets, BootstrapToken, ControlPlane, Etcd, Group, Process, Program, Role, free_port,
};

use super::{Api, Ran, TOWLINE, towline, until};

pub(crate) struct World {
    /// Holds every process's log until the next run.
    pub(crate) folder: PathBuf,
    pub(crate) assets: Assets,
    pub(crate) group: Group,
    _lock: File,
}

/// Set for a test that runs in a process and a network of its own.
pub(crate) const WORLD_NAME: &str = "TOWLINE_TEST_WORLD";

/// A number from the environment, such as a seed or the length of a run.
pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Whether `TOWLINE_TEST_KUBERNETES` asks for every control plane to be of version 1.30.
pub(crate) fn is_oldest_kubernetes() -> bool {
    let version = std::env::var("TOWLINE_TEST_KUBERNETES").unwrap_or_default();
    assert!(["", "1.30"].contains(&&*version), "TOWLINE_TEST_KUBERNETES may only be 1.30");
    !version.is_empty()
}

pub(crate) fn world() -> &'static World {
    static WORLD: LazyLock<World> = LazyLock::new(|| {
        let name = std::env::var(WORLD_NAME).map_or("e2e".into(), |name| format!("e2e-{name}"));
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let lock = File::create(folder.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        World {
            folder,
            assets: apart(async || match is_oldest_kubernetes() {
                true => Assets::locate_oldest(|_| {}).await.unwrap(),
                false => Assets::locate(|_| {}).await.unwrap(),
            }),
            group: Group::new(None).unwrap(),
            _lock: lock,
        }
    });
    &WORLD
}

/// Runs on a runtime of its own, for what outlives the test that needs it first.
fn apart<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> T {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(work())).join().unwrap())
}

/// A new folder for one test's files.
pub(crate) fn scratch(name: &str) -> PathBuf {
    let folder = world().folder.join(name);
    fs::create_dir(&folder).unwrap();
    folder
}

pub(crate) fn write(path: PathBuf, contents: impl AsRef<[u8]>) -> PathBuf {
    let draft = path.with_extension("draft");
    fs::write(&draft, contents).and_then(|()| fs::rename(&draft, &path)).unwrap();
    path
}

/// A control plane with its own etcd.
pub(crate) struct Plane {
    plane: ControlPlane,
    pub(crate) folder: PathBuf,
    pub(crate) etcd: Etcd,
    programs: [Program; 3],
    processes: Mutex<BTreeMap<usize, Process>>,
}

impl Deref for Plane {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

impl Plane {
    pub(crate) async fn start(name: &str, role: Role, certificate_lifetime: &str) -> Self {
        Self::with_flags(name, role, certificate_lifetime, &[]).await
    }

    /// `flags` are for the API server.
    pub(crate) async fn with_flags(
        name: &str,
        role: Role,
        certificate_lifetime: &str,
        flags: &[&str],
    ) -> Self {
        let adjust = async |plane: &ControlPlane, mut api_server: Program| {
            // The usual gates may not exist in a version that the flags emulate.
            api_server.args.retain(|arg| {
                flags.is_empty() || !arg.to_string_lossy().starts_with("--feature-gates")
            });
            plane.block_pod_network(api_server).unwrap().args(flags)
        };
        Self::adjusted(name, role, certificate_lifetime, adjust).await
    }

    /// `adjust` gets the API server, and must see to it that this dials no pod or Service.
    pub(crate) async fn adjusted(
        name: &str,
        role: Role,
        certificate_lifetime: &str,
        adjust: impl AsyncFnOnce(&ControlPlane, Program) -> Program,
    ) -> Self {
        let (folder, assets, port) = (scratch(name), &world().assets, || free_port(None).unwrap());
        let etcd = Etcd::prepare(&folder.join("etcd"), port(), port()).unwrap();
        let plane = ControlPlane::prepare(&folder, name, role, port()).unwrap();
        let agents = ["system:open-cluster-management:managed-clusters", "system:serviceaccounts"];
        let rules = json!([{"level": "Metadata", "userGroups": agents}]);
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete"], "rules": rules});
        let api_server = adjust(&plane, plane.api_server(assets, &etcd, &folder)).await;
        let programs = [
            etcd.program(assets, &folder),
            api_server
                .flag("audit-policy-file", write(folder.join("audit.json"), policy.to_string()))
                .flag("audit-log-path", folder.join("audit.log")),
            plane
                .controller_manager(assets, &folder)
                .flag("cluster-signing-duration", certificate_lifetime),
        ];
        let programs = if crate::IS_BENCHMARK { programs } else { with_less_cpu(programs) };
        let started = Self { plane, folder, etcd, programs, processes: Mutex::default() };
        started.resume().await;
        started
    }

    pub(crate) fn stop(&self) {
        lock(&self.processes).clear();
    }

    pub(crate) async fn resume(&self) {
        self.launch(0);
        self.launch_api_server().await;
        self.launch(2);
    }

    /// Nothing signs certificates without it.
    pub(crate) fn set_controller_manager(&self, runs: bool) {
        match runs {
            true => self.launch(2),
            false => drop(lock(&self.processes).remove(&2)),
        }
    }

    /// It is killed, and etcd runs on.
    pub(crate) async fn restart_api_server(&self) {
        lock(&self.processes).remove(&1);
        self.launch_api_server().await;
    }

    fn launch(&self, index: usize) {
        lock(&self.processes)
            .insert(index, world().group.start(self.programs[index].clone()).unwrap());
    }

    async fn launch_api_server(&self) {
        self.launch(1);
        let client = self.api().0;
        until("the API server", async || ControlPlane::check_ready(&client).await, Result::is_ok)
            .await
            .unwrap();
    }

    pub(crate) fn api(&self) -> Api {
        Api::new(&self.access)
    }

    /// Each request so far, as `verb resource`, of the users whose names start with `user`.
    pub(crate) fn requests_of(&self, user: &str) -> Vec<String> {
        self.audited(user, |event| !is_deferred_note(event))
    }

    /// Those that store something, but for leases.
    pub(crate) fn writes_of(&self, user: &str) -> Vec<String> {
        self.audited(user, |event| {
            let (verb, uri) = (super::text(&event["verb"]), super::text(&event["requestURI"]));
            !["get", "list", "watch"].contains(&verb)
                && !is_deferred_note(event)
                && !["dryRun=", "reviews", "/leases"].iter().any(|part| uri.contains(part))
        })
    }

    fn audited(&self, user: &str, counts: impl Fn(&Value) -> bool) -> Vec<String> {
        let (log, needle) = (
            fs::read_to_string(self.folder.join("audit.log")).unwrap(),
            format!("\"username\":\"{user}"),
        );
        let events = log
            .lines()
            .filter(|line| line.contains(&needle))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(counts);
        events
            .map(|event| {
                format!(
                    "{} {}",
                    super::text(&event["verb"]),
                    super::text(&event["objectRef"]["resource"])
                )
            })
            .collect()
    }
}

/// Many control planes share the cores, so a second thread in each only adds switches. No test needs
/// its data to outlast a power cut, so etcd need not wait for the disk.
fn with_less_cpu([etcd, api_server, controller_manager]: [Program; 3]) -> [Program; 3] {
    [etcd.args(["--unsafe-no-fsync"]), api_server, controller_manager]
        .map(|program| program.env("GOMAXPROCS", "1"))
}

/// An agent saves its works and its heartbeat some time after a change, so these calls can fall into any
/// later step of a test. `fleet::holds` checks that they come to rest.
fn is_deferred_note(event: &Value) -> bool {
    let (object, verb) = (&event["objectRef"], super::text(&event["verb"]));
    let name = super::text(&object["name"]);
    let is_own =
        name.contains("-secret-works-") || (name.ends_with("-secret-notes") && verb != "get");
    object["resource"] == "secrets" && is_own
}

pub(crate) struct Hub {
    pub(crate) plane: Plane,
    pub(crate) token: BootstrapToken,
    /// Clusters that ask with it are accepted at once.
    pub(crate) trusted_token: BootstrapToken,
    pub(crate) controller: Mutex<Option<Process>>,
}

impl Hub {
    /// With no controller yet.
    pub(crate) async fn bare(name: &str, certificate_lifetime: &str) -> Self {
        Self::on(Plane::start(name, Role::Hub, certificate_lifetime).await).await
    }

    /// Its API server can call an access API on loopback, which is all that these tests register.
    pub(crate) async fn bare_for_access(
        name: &str,
        certificate_lifetime: &str,
        flags: &[&str],
    ) -> Self {
        let adjust = async |_: &ControlPlane, api_server: Program| api_server.args(flags);
        Self::on(Plane::adjusted(name, Role::Hub, certificate_lifetime, adjust).await).await
    }

    pub(crate) async fn on(plane: Plane) -> Self {
        let [token, trusted_token] = [(); 2].map(|()| BootstrapToken::generate().unwrap());
        for token in [&token, &trusted_token] {
            token.install(&plane.api().0).await.unwrap();
        }
        Self { plane, token, trusted_token, controller: Mutex::default() }
    }

    pub(crate) async fn start(name: &str, certificate_lifetime: &str) -> Self {
        let hub = Self::bare(name, certificate_lifetime).await;
        hub.run_controller(&[]);
        hub.until_logged("the hub is running").await;
        hub
    }

    pub(crate) fn run_controller(&self, args: &[&str]) {
        let program = Program::new("hub", TOWLINE, &self.plane.folder)
            .args(["hub", "--agent-label-keys=zone"])
            .args(args);
        let program = program
            .flag("kubeconfig", &self.plane.kubeconfig)
            .flag("auto-approved-csr-users", self.trusted_token.user());
        let mut controller = lock(&self.controller);
        *controller = None;
        *controller = Some(world().group.start(program).unwrap());
    }

    pub(crate) async fn until_logged(&self, part: &str) {
        until(
            part,
            async || lock(&self.controller).as_ref().unwrap().log(),
            |log| log.contains(part),
        )
        .await;
    }

    pub(crate) fn api(&self) -> Api {
        self.plane.api()
    }

    pub(crate) async fn towline(&self, args: &[&str]) -> Ran {
        towline(&self.plane.kubeconfig, args).await
    }
}

pub(crate) const YEAR: &str = "8760h";

pub(crate) fn hub() -> &'static Hub {
    static HUB: LazyLock<Hub> =
        LazyLock::new(|| apart(async || Hub::start("shared-hub", YEAR).await));
    &HUB
}

/// A second hub, whose certificates last 40 s.
pub(crate) fn brief_hub() -> &'static Hub {
    static HUB: LazyLock<Hub> =
        LazyLock::new(|| apart(async || Hub::start("brief-hub", "40s").await));
    &HUB
}

/// A third hub, for clusters that are objects and have no agent.
pub(crate) fn paper_hub() -> &'static Hub {
    static HUB: LazyLock<Hub> =
        LazyLock::new(|| apart(async || Hub::start("paper-hub", YEAR).await));
    &HUB
}

/// The cluster that all agents run on, each under its own name and in its own namespace.
pub(crate) fn member() -> &'static Plane {
    static MEMBER: LazyLock<Plane> =
        LazyLock::new(|| apart(async || Plane::start("shared-member", Role::Member, YEAR).await));
    &MEMBER
}

/// Up to three clusters, for objects that have the same name on each.
pub(crate) fn members(count: usize) -> Vec<&'static Plane> {
    static SECOND: LazyLock<Plane> =
        LazyLock::new(|| apart(async || Plane::start("second-member", Role::Member, YEAR).await));
    static THIRD: LazyLock<Plane> =
        LazyLock::new(|| apart(async || Plane::start("third-member", Role::Member, YEAR).await));
    let all: [fn() -> &'static Plane; 3] = [member, || &SECOND, || &THIRD];
    all[..count].iter().map(|plane| plane()).collect()
}

/// The folder with Helm, kustomize and kubectl.
pub(crate) fn template_programs() -> &'static Path {
    static HELM: LazyLock<PathBuf> = LazyLock::new(|| {
        apart(async || Assets::locate_for_templates(|_| {}).await.unwrap().program("helm"))
    });
    HELM.parent().unwrap()
}
