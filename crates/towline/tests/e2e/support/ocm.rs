//! Open Cluster Management's own programs, from the folder that `OCM_BIN` names.

use std::path::Path;

use towline_sandbox::{Process, Program};

use super::*;

pub(crate) fn ocm(
    program: &str,
    command: &str,
    logs: &Path,
    kubeconfig: &Path,
    namespace: &str,
) -> Program {
    let path = Path::new(&std::env::var_os("OCM_BIN").unwrap()).join(program);
    let listen = format!("127.0.0.1:{}", towline_sandbox::free_port(None).unwrap());
    let program = Program::new(&format!("ocm-{program}-{command}"), path, logs)
        .args([command, "--disable-leader-election"]);
    program.flag("kubeconfig", kubeconfig).flag("namespace", namespace).flag("listen", listen)
}

/// Outside a pod, OCM's agent keeps its Secret in this namespace and no other.
pub(crate) async fn in_ocms_namespace<'a>(hub: &'a Hub, plane: &Plane, name: &str) -> Cluster<'a> {
    let mut cluster = Cluster::on(hub, plane, name).await;
    cluster.namespace = "open-cluster-management-agent".into();
    cluster.local.create(NAMESPACE, &cluster.namespace, json!({})).await;
    cluster
}

/// Starts OCM's two agents for a cluster. The second needs the first one's identity.
pub(crate) async fn start_ocms_agents(
    cluster: &Cluster<'_>,
    args: &[&str],
    join: impl Future,
) -> [Process; 2] {
    let (files, kubeconfig) =
        (cluster.folder.join("hub-kubeconfig"), cluster.folder.join("local.kubeconfig"));
    std::fs::create_dir_all(&files).unwrap();
    let agent = |program| {
        let agent =
            ocm(program, "agent", &cluster.folder, &kubeconfig, &cluster.namespace).args(args);
        agent
            .flag("spoke-cluster-name", &cluster.name)
            .flag("agent-id", "klusterlet")
            .flag("hub-kubeconfig-dir", &files)
    };
    let registration = agent("registration")
        .flag("bootstrap-kubeconfig", cluster.folder.join("bootstrap.kubeconfig"));
    let registration =
        world().group.start(registration.flag("hub-kubeconfig", files.join("kubeconfig"))).unwrap();
    join.await;
    until(
        "the identity's files",
        async || files.join("tls.key").exists() && files.join("kubeconfig").exists(),
        |done| *done,
    )
    .await;
    [
        registration,
        world()
            .group
            .start(agent("work").flag("workload-source-config", files.join("kubeconfig")))
            .unwrap(),
    ]
}

/// Starts both of them as one process, which is how OCM takes the least memory.
pub(crate) fn start_ocms_single_agent(cluster: &Cluster<'_>, args: &[&str]) -> Process {
    let files = cluster.folder.join("hub-kubeconfig");
    std::fs::create_dir_all(&files).unwrap();
    let kubeconfig = cluster.folder.join("local.kubeconfig");
    let agent =
        ocm("registration-operator", "agent", &cluster.folder, &kubeconfig, &cluster.namespace)
            .args(args)
            .flag("spoke-cluster-name", &cluster.name)
            .flag("agent-id", "klusterlet")
            .flag("bootstrap-kubeconfig", cluster.folder.join("bootstrap.kubeconfig"))
            .flag("hub-kubeconfig-dir", &files)
            .flag("hub-kubeconfig", files.join("kubeconfig"))
            .flag("workload-source-config", files.join("kubeconfig"));
    world().group.start(agent).unwrap()
}
