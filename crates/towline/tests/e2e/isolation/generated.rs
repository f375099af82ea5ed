//! A tenant, a cluster and a bootstrap token write whatever the API server accepts of generated
//! objects. `TOWLINE_GENERATED_SEED` picks others, and `TOWLINE_GENERATED_MINUTES` runs for longer.

use std::{collections::BTreeMap, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use towline_connect::{Access, Credentials, RequestError};
use towline_control::Scope;
use towline_pki::{PrivateKey, Request, Subject};
use towline_sandbox::free_port;

use super::generate::Generator;
use crate::support::*;

const WRITES_IN_A_ROUND: usize = 300;
const WRITES_BETWEEN_CHECKS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Writer {
    Tenant,
    Cluster,
    Token,
}

/// Who writes which part of which kind.
const TARGETS: [(Writer, Kind, &str); 17] = [
    (Writer::Tenant, PLACEMENT, "spec"),
    (Writer::Tenant, REPLICA_SET, "spec"),
    (Writer::Tenant, POLICY, "spec"),
    (Writer::Tenant, OVERRIDE, "spec"),
    (Writer::Tenant, WORK, "spec"),
    (Writer::Tenant, ADDON, "spec"),
    (Writer::Tenant, CONFIG_MAP, "template"),
    (Writer::Tenant, PLACEMENT, "status"),
    (Writer::Tenant, REPLICA_SET, "status"),
    (Writer::Tenant, SCORE, "status"),
    (Writer::Cluster, CLUSTER, "status"),
    (Writer::Cluster, CLUSTER, "spec/managedClusterClientConfigs"),
    (Writer::Cluster, WORK, "status"),
    (Writer::Cluster, ADDON, "status"),
    (Writer::Cluster, LEASE, "spec"),
    (Writer::Token, CLUSTER, "spec"),
    (Writer::Token, CSR, "spec"),
];

#[tokio::test]
async fn no_object_that_the_server_accepts_harms_a_neighbour_or_keeps_its_writer_in() {
    let (hub, plane) = tokio::join!(Hub::bare("generated-hub", YEAR), Plane::podless("generated"));
    let port = free_port(None).unwrap();
    hub.run_controller(&[&format!("--listen=127.0.0.1:{port}")]);
    hub.until_logged("the hub is running").await;
    let neighbour = Neighbour::join(&hub, &plane).await;
    let first_seed = setting("TOWLINE_GENERATED_SEED", 1);
    let end = Instant::now() + Duration::from_secs(60 * setting("TOWLINE_GENERATED_MINUTES", 0));
    let mut accepted = BTreeMap::<String, usize>::new();
    for seed in first_seed.. {
        let mut round = Round::start(&hub, &plane, seed).await;
        for count in 1..=WRITES_IN_A_ROUND {
            let (writer, kind, part) = TARGETS[count % TARGETS.len()];
            let is_accepted = match round.write(writer, kind, part).await {
                Err(error) if error.code().is_none() => panic!("seed {seed}: {error}"),
                outcome => outcome.is_ok(),
            };
            *accepted.entry(format!("{writer:?} {} {part}", kind.1)).or_default() +=
                usize::from(is_accepted);
            if count % WRITES_BETWEEN_CHECKS == 0 {
                neighbour.gets_work(&format!("{seed}-{count}")).await;
                round.can_be_seen().await;
            }
        }
        round.end().await;
        let metrics = http_get(port, "hub", "/metrics").await;
        let mut panics = metrics.lines().filter(|line| line.starts_with("towline_panics_total"));
        assert!(
            panics.clone().count() > 5 && panics.all(|line| line.ends_with(" 0")),
            "seed {seed}"
        );
        if Instant::now() >= end {
            eprintln!("seeds {first_seed} to {seed}; writes that were accepted: {accepted:#?}");
            break;
        }
    }
    assert!(accepted.values().all(|count| *count > 0), "{accepted:#?}");
    // Otherwise the objects were too tame to prove anything.
    hub.until_logged("nested over 127 levels").await;
    hub.until_logged("holds a value that cannot be read").await;
}

/// Another team with another cluster.
struct Neighbour<'a> {
    team: Team,
    cluster: Cluster<'a>,
}

impl<'a> Neighbour<'a> {
    async fn join(hub: &'a Hub, plane: &Plane) -> Self {
        let team = Team::new(hub, "neighbours").await;
        let mut cluster = Cluster::on(hub, plane, &team.cluster("shop")).await;
        cluster.join(&[]).await;
        team.change("shop", json!({"metadata": {"labels": {SET_LABEL: team.name}}})).await;
        let selectors = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "propagated"}]);
        let placement = json!({"clusterAffinity": {"clusterNames": [cluster.name]}});
        team.apply(POLICY, "p", json!({"resourceSelectors": selectors, "placement": placement}))
            .await;
        Self { team, cluster }
    }

    /// By a new Placement with a rollout, and by propagation.
    async fn gets_work(&self, value: &str) {
        let Self { team, cluster } = self;
        let placement = format!("p{value}");
        team.place(&placement, json!({}), "shop").await;
        let rolled = cluster.here("rolled");
        let template = json!({"workload": {"manifests": [config_map(&rolled, value)]}});
        let spec =
            json!({"placementRefs": [{"name": placement}], "manifestWorkTemplate": template});
        team.apply(REPLICA_SET, "r", spec).await;
        let propagated = team.path("propagated");
        let template = config_map(&propagated, value);
        team.api.objects(CONFIG_MAP).apply(&template, "test", true).await.unwrap();
        for path in [rolled, propagated] {
            cluster.local.until(CONFIG_MAP, &path, |live| live["data"]["key"] == value).await;
        }
    }
}

/// One tenant and one cluster, from their joining to their removal.
struct Round<'a> {
    hub: &'a Hub,
    team: Team,
    cluster: Cluster<'a>,
    apis: BTreeMap<Writer, Api>,
    schemas: BTreeMap<String, Value>,
    generator: Generator,
}

impl<'a> Round<'a> {
    async fn start(hub: &'a Hub, plane: &Plane, seed: u64) -> Self {
        let team = Team::new(hub, &format!("generated{seed}")).await;
        let mut cluster = Cluster::on(hub, plane, &team.cluster("shop")).await;
        cluster.join(&[]).await;
        cluster.local.create(NAMESPACE, &team.name, json!({})).await;
        team.change("shop", json!({"metadata": {"labels": {SET_LABEL: team.name}}})).await;
        let account = team.path("tenant");
        let tenant = team.api.account(&account).await;
        let kinds = TARGETS.iter().filter(|(writer, ..)| *writer == Writer::Tenant);
        let kinds = kinds.map(|(_, kind, _)| *kind).chain([DEPLOYMENT]);
        let rules = kinds
            .map(|kind| rule(&[kind.group()], &[kind.2, &format!("{}/status", kind.2)], &["*"]));
        team.api.create(CLUSTER_ROLE, &team.name, json!({"rules": rules.collect::<Value>()})).await;
        for namespace in [&team.name, &cluster.name] {
            let role = json!({"kind": "ClusterRole", "name": team.name});
            let binding = json!({"roleRef": role, "subjects": [account_subject(&account)]});
            team.api.create(ROLE_BINDING, &format!("{namespace}/tenant"), binding).await;
        }
        let with_token = |token: String| {
            Api::new(&Access {
                credentials: Credentials::token(&token),
                ..hub.plane.access.clone()
            })
        };
        let apis = [
            (Writer::Tenant, with_token(tenant)),
            (Writer::Cluster, Api::new(&cluster.identity().await.access())),
            (Writer::Token, with_token(hub.token.expose())),
        ];
        let generator = Generator::new(seed, &team.name, &cluster.name);
        Self { hub, team, cluster, apis: apis.into(), schemas: schemas(), generator }
    }

    async fn write(&mut self, writer: Writer, kind: Kind, part: &str) -> Result<(), RequestError> {
        let api = &self.apis[&writer];
        if part == "template" {
            return put_template(api, &self.generator.manifest()).await;
        }
        let schema = &self.schemas[kind.1];
        let schema = part.split('/').fold(schema, |schema, field| &schema["properties"][field]);
        let mut value = self.generator.document(schema);
        let name = self.generator.pick(&["o0", "o1", "o2"]);
        let path = match (writer, kind.1) {
            (Writer::Token, _) => self.team.cluster(&self.generator.random.u32(..).to_string()),
            (_, "ManagedCluster") => self.cluster.name.clone(),
            (_, "Lease") => self.cluster.there("managed-cluster-lease"),
            (_, "ManifestWork") if part == "status" => {
                let works = self.team.api.objects(WORK);
                let mut paths = vec![self.cluster.there(name)];
                let scope = Scope::namespace(&self.cluster.name).metadata_only();
                let note = |work| paths.push(towline_control::Key::of_json(&work).to_string());
                works.list(&scope, note).await?;
                self.generator.random.choice(paths).unwrap()
            }
            (_, "ManifestWork" | "ManagedClusterAddOn" | "AddOnPlacementScore") => {
                self.cluster.there(name)
            }
            _ => self.team.path(name),
        };
        if writer == Writer::Cluster && part != "status" {
            return replace_part(api, kind, &path, part, &value).await;
        }
        let mut metadata = kind.object(&path, json!({}));
        if kind.1 == CSR.1 {
            metadata["metadata"]["labels"] =
                json!({"open-cluster-management.io/cluster-name": self.cluster.name});
            value = self.certificate_request(&value);
        }
        let head = metadata.to_string();
        let head = head.strip_suffix('}').unwrap();
        let namespace = key(&path).namespace;
        let create = async |spec: &str| {
            let object = format!(r#"{head},"spec":{spec}}}"#);
            api.send_text(Method::POST, kind, (&namespace, ""), object).await
        };
        match api.put_text(kind, &path, &format!("/{part}"), &value).await {
            Err(_) if writer == Writer::Token => create(&value).await,
            Err(error) if error.is_not_found() && part == "spec" => create(&value).await,
            Err(error) if error.is_not_found() && kind.1 == SCORE.1 => create("{}").await,
            outcome => outcome,
        }
    }

    /// A request in the writing cluster's name, with generated fields beside the valid ones.
    fn certificate_request(&self, generated: &str) -> String {
        let group = format!("system:open-cluster-management:{}", self.cluster.name);
        let groups = [&*group, "system:open-cluster-management:managed-clusters"];
        let subject = Subject::new(&format!("{group}:other"), &groups);
        let request = Request::sign(&PrivateKey::generate().unwrap(), &subject, None).unwrap();
        let mut spec: Value = serde_json::from_str(generated).unwrap();
        spec["request"] = BASE64_STANDARD.encode(request).into();
        spec["signerName"] = "kubernetes.io/kube-apiserver-client".into();
        spec["usages"] = json!(["digital signature", "client auth"]);
        spec.to_string()
    }

    async fn can_be_seen(&self) {
        let name = &self.cluster.name;
        assert_says(self.hub.towline(&["status", "--all"]).await.ok(), name);
        assert_says(self.hub.towline(&["get", "clusters", "-o=wide"]).await.ok(), name);
        self.hub.towline(&["explain", "cluster", name]).await.ok();
        for kind in ["works", "rollouts", "placements", "resourcebindings"] {
            self.hub.towline(&["get", kind, "-A", "-o=wide"]).await.ok();
        }
    }

    async fn end(mut self) {
        let name = self.cluster.name.clone();
        self.hub.towline(&["deny", &name]).await.ok();
        let scope = Scope::namespace(&name).metadata_only();
        let works = self.apis[&Writer::Cluster].objects(WORK);
        let read = async || works.list(&scope, drop).await.err().and_then(|error| error.code());
        until("the denial", read, |code| *code == Some(403)).await;
        assert!(self.cluster.agent.as_mut().unwrap().exit_status().is_none());
        assert!(!self.cluster.log().contains("internal error"), "{}", self.cluster.log());
        self.cluster.agent = None;

        let listed = self.hub.towline(&["get", "clusters", "-o=name"]).await.ok();
        let names = listed.lines().filter_map(|line| Some(line.split_once('/')?.1));
        let removals = names
            .filter(|other| other.starts_with(&self.team.cluster("")))
            .map(async |other| self.hub.towline(&["remove", other, "--force", "--yes"]).await.ok());
        futures::future::join_all(removals).await;
        self.team.api.delete(NAMESPACE, &self.team.name).await;
        self.team.api.until_gone(NAMESPACE, &self.team.name).await;
    }
}

/// A cluster may update its Lease and its own object, but not patch them.
async fn replace_part(
    api: &Api,
    kind: Kind,
    path: &str,
    part: &str,
    value: &str,
) -> Result<(), RequestError> {
    let place = key(path);
    let mut object = api.objects(kind).get(&place).await?.unwrap();
    *part.split('/').fold(&mut object, |object, field| &mut object[field]) = "PLACEHOLDER".into();
    let object = object.to_string().replace("\"PLACEHOLDER\"", value);
    api.send_text(Method::PUT, kind, (&place.namespace, &format!("/{}", place.name)), object).await
}

async fn put_template(api: &Api, manifest: &str) -> Result<(), RequestError> {
    let object: Value = serde_json::from_str(manifest).unwrap();
    let kind = if object["kind"] == "Deployment" { DEPLOYMENT } else { CONFIG_MAP };
    api.objects(kind).apply(&object, "test", true).await.map(drop)
}

/// By kind: those of our CRDs, and the parts of Kubernetes' own kinds that the hub reads.
fn schemas() -> BTreeMap<String, Value> {
    let of_crd = |crd: Value| {
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        (text(&crd["spec"]["names"]["kind"]).to_owned(), schema.clone())
    };
    let with_spec =
        |fields: Value| json!({"properties": {"spec": {"type": "object", "properties": fields}}});
    let (time, integer) =
        (json!({"type": "string", "format": "date-time"}), json!({"type": "integer"}));
    let lease = json!({"renewTime": time, "holderIdentity": {"type": "string"}, "leaseDurationSeconds": integer});
    let built_in = [
        (LEASE.1.to_owned(), with_spec(lease)),
        (
            CSR.1.to_owned(),
            with_spec(json!({"expirationSeconds": {"type": "integer", "minimum": 600}})),
        ),
    ];
    towline_api::all_crds().into_iter().map(|crd| of_crd(json!(crd))).chain(built_in).collect()
}
