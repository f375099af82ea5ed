use super::machine::*;
use crate::support::*;

/// By kind, without the label that says who installed each.
fn objects(yaml: &str) -> Vec<Value> {
    let mut all: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    all.retain(|object| {
        !["CustomResourceDefinition", "Namespace", "ClusterManager"]
            .contains(&text(&object["kind"]))
    });
    all.iter_mut().for_each(|object| {
        object["metadata"]["labels"]["app.kubernetes.io/managed-by"] = Value::Null
    });
    all.sort_by_key(|object| object["kind"].to_string());
    all
}

#[tokio::test]
#[ignore = "needs root and a container runtime"]
async fn helm_installs_the_operator_that_init_would() {
    on_a_node(async |node| {
        let helm = async |args: &[&str]| {
            let mut helm = command(world().assets.program("helm"));
            helm.env("HOME", &world().folder)
                .env("KUBECONFIG", &node.kubeconfig)
                .current_dir(PROJECT);
            run(helm.args(args).arg("--namespace=open-cluster-management")).await
        };
        let (chart, image) = ("charts/towline-operator", "--set=image=localhost/towline:1");
        helm(&["lint", "--strict", chart, image]).await.ok();
        helm(&["template", chart]).await.fails_with("no Towline image is published");
        let printed = objects(&node.towline(&["init", "--dry-run", IMAGE]).await.ok());
        assert_eq!(
            (objects(&helm(&["template", chart, image]).await.ok()), 4),
            (printed.clone(), printed.len())
        );

        helm(&["install", "towline", chart, image, "--create-namespace", "--wait"]).await.ok();
        let absent =
            json!({"metadata": {"annotations": {"towline.dev/image": "localhost/absent:1"}}});
        node.api.create(MANAGER, "cluster-manager", absent).await;
        let complaint = |manager: &Value| {
            text(&condition(&manager["status"], "HubRegistrationDegraded")["message"]).to_owned()
        };
        node.api
            .until(MANAGER, "cluster-manager", |manager| {
                complaint(manager).contains("cannot pull image localhost/absent:1")
            })
            .await;
        node.api
            .patch(MANAGER, "cluster-manager", json!({"metadata": {"annotations": null}}))
            .await;
        node.towline(&["init", "--wait"]).await.ok();
        node.towline(&["init", "--image=localhost/towline:2"])
            .await
            .fails_with("Helm manages the operator");

        assert_says(node.towline(&["uninstall", "--wait"]).await.err, "The operator stays");
        helm(&["uninstall", "towline", "--wait"]).await.ok();
        node.towline(&["uninstall"]).await.ok();
        node.kubectl(&["delete", "namespace", "open-cluster-management"]).await;
        assert_eq!(traces(&node.kubeconfig).await, [""; 0]);
    })
    .await;
}
