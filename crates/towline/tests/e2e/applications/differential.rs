//! Each generated manifest is kept by the agent, and under another name by `kubectl apply
//! --server-side --force-conflicts`. Both objects get the same edits, and must end up the same.
//!
//! The deliberate exceptions, which `docs/delivery.md` lists, are outside what is generated here:
//! placeholders, autoscaled replicas, a ServiceAccount's pull secrets, the two names of a pod's
//! account, labels that leave a manifest, and others' fields in a struct that leaves it. One does
//! come up: where others' fields make kubectl's apply invalid, the agent's manifest still wins.

use fastrand::Rng;
use serde_json::Map;

use super::*;

const WIDGET: Kind = Kind("differential.example.com/v1", "Widget", "widgets");
const NETWORK_POLICY: Kind = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
const BUDGET: Kind = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
const KINDS: [Kind; 8] =
    [DEPLOYMENT, WIDGET, SERVICE, NETWORK_POLICY, DEPLOYMENT, WIDGET, CONFIG_MAP, BUDGET];

fn widget_definition() -> Value {
    let text = json!({"type": "string"});
    let map = |map_type| json!({"type": "object", "additionalProperties": text, "x-kubernetes-map-type": map_type});
    let fields = json!({"id": text, "zone": {"type": "string", "default": "a"}, "name": text, "map": map("granular")});
    let item = json!({"type": "object", "required": ["id"], "properties": fields});
    crd_with(
        WIDGET,
        json!({
            "keyed": {"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["id", "zone"]},
            "named": {"type": "array", "items": item},
            "set": {"type": "array", "items": text, "x-kubernetes-list-type": "set"},
            "granular": map("granular"),
            "atomic": map("atomic"),
            "whole": {"type": "object", "properties": fields, "x-kubernetes-map-type": "atomic"},
            "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        }),
    )
}

struct Generator(Rng);

impl Generator {
    fn word(&mut self) -> &'static str {
        ["a", "b", "c", "d"][self.0.usize(..4)]
    }

    /// One to three items for different words, in any order.
    fn list(&mut self, item: impl Fn(&mut Self, &str, u16) -> Value) -> Value {
        let mut words = [("a", 81), ("b", 82), ("c", 83), ("d", 84)];
        self.0.shuffle(&mut words);
        words[..self.0.usize(1..=3)].iter().map(|(word, port)| item(self, word, *port)).collect()
    }

    fn map(&mut self) -> Value {
        (0..self.0.usize(1..=3)).map(|_| (self.word(), self.word())).collect()
    }

    /// The fields of `always`, and some of those of `sometimes`.
    fn with_some(&mut self, mut always: Value, sometimes: Value) -> Value {
        for (name, value) in sometimes.as_object().unwrap().iter().filter(|_| self.0.u8(..3) > 0) {
            always[name] = value.clone();
        }
        always
    }

    fn container(&mut self, name: &str) -> Value {
        let cpu = ["1000m", "2"][self.0.usize(..2)];
        let from_pod = json!({"fieldRef": {"fieldPath": "metadata.name"}});
        let optional = json!({
            "args": self.list(|_, word, _| word.into()),
            "env": self.list(|g, word, _| if word == "a" { json!({"name": word, "valueFrom": from_pod}) } else { json!({"name": word, "value": g.word()}) }),
            "ports": self.list(|_, word, port| json!({"name": word, "containerPort": port})),
            "resources": {"limits": {"cpu": cpu}},
            "livenessProbe": {"httpGet": {"port": 80, "path": format!("/{}", self.word())}},
        });
        let image = self.word();
        self.with_some(json!({"name": name, "image": image}), optional)
    }

    /// All but its type and metadata.
    fn contents(&mut self, kind: Kind) -> Value {
        let (always, sometimes) = match kind.1 {
            "Deployment" => {
                let optional = json!({
                    "nodeSelector": self.map(),
                    "tolerations": self.list(|_, word, _| json!({"key": word, "operator": "Exists"})),
                    "volumes": self.list(|g, word, _| json!({"name": word, "configMap": {"name": g.word()}})),
                    "hostAliases": self.list(|g, _, port| json!({"ip": format!("192.0.2.{port}"), "hostnames": [g.word()]})),
                });
                let containers = self.list(|g, word, _| g.container(word));
                let pod = self.with_some(json!({"containers": containers}), optional);
                let template = json!({"metadata": {"labels": {"app": "a"}, "annotations": self.map()}, "spec": pod});
                let always = json!({"replicas": 0, "paused": true, "selector": {"matchLabels": {"app": "a"}}, "template": template});
                (always, json!({"minReadySeconds": self.0.u8(1..4)}))
            }
            "Service" => {
                let ports = self.list(
                    |g, word, port| json!({"name": word, "port": port, "targetPort": g.0.u8(1..4)}),
                );
                (json!({"clusterIP": "None", "ports": ports}), json!({"selector": self.map()}))
            }
            "NetworkPolicy" => {
                let ingress = self.list(|_, _, port| json!({"ports": [{"port": port}]}));
                (
                    json!({"podSelector": {"matchLabels": self.map()}, "policyTypes": ["Ingress"]}),
                    json!({"ingress": ingress}),
                )
            }
            "PodDisruptionBudget" => {
                let limit = if self.0.bool() { "minAvailable" } else { "maxUnavailable" };
                (json!({limit: self.0.u8(1..4)}), json!({"selector": {"matchLabels": self.map()}}))
            }
            "ConfigMap" => return json!({"data": self.map()}),
            _ => {
                let item = |g: &mut Self, word: &str, _| json!({"id": word, "name": g.word(), "map": g.map()});
                let sometimes = json!({
                    "named": self.list(item),
                    "set": self.list(|_, word, _| word.into()),
                    "granular": self.map(),
                    "atomic": self.map(),
                    "whole": item(self, "a", 0),
                });
                (
                    json!({"keyed": self.list(item), "free": {"map": self.map(), "list": self.list(item)}}),
                    sometimes,
                )
            }
        };
        json!({"spec": self.with_some(always, sometimes)})
    }

    /// Removes parts of `live`, reorders its lists, and brings in parts of `donor`.
    fn edit(&mut self, live: &mut Value, donor: &Value) {
        match (live, donor) {
            (Value::Object(fields), Value::Object(donated)) => {
                for (name, value) in donated {
                    match (fields.get_mut(name), self.0.u8(..12)) {
                        (Some(_), 0)
                            if !["spec", "template", "containers", "name", "id"]
                                .contains(&&**name) =>
                        {
                            _ = fields.remove(name)
                        }
                        (Some(field), _) => self.edit(field, value),
                        (None, ..6) => _ = fields.insert(name.clone(), value.clone()),
                        (None, _) => {}
                    }
                }
            }
            (Value::Array(list), Value::Array(donated)) => {
                let identity = |item: &Value| {
                    ["id", "name", "ip"]
                        .iter()
                        .find_map(|key| item.get(key))
                        .unwrap_or(item)
                        .clone()
                };
                for item in donated {
                    match list.iter().position(|other| identity(other) == identity(item)) {
                        Some(index) => self.edit(&mut list[index], item),
                        None if self.0.bool() => {
                            list.insert(self.0.usize(..=list.len()), item.clone())
                        }
                        None => {}
                    }
                }
                match self.0.u8(..6) {
                    0 => self.0.shuffle(list),
                    1 if list.len() > 1 => _ = list.remove(self.0.usize(..list.len())),
                    _ => {}
                }
            }
            (live, _) if self.0.bool() => *live = donor.clone(),
            _ => {}
        }
    }
}

fn contents(object: &Value) -> Value {
    let fields = ["spec", "data"]
        .into_iter()
        .filter_map(|field| Some((field.to_owned(), object.get(field)?.clone())));
    fields.collect::<Map<_, _>>().into()
}

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

struct Cases<'a> {
    cluster: Cluster<'a>,
    all: Vec<(Kind, Value)>,
}

impl Cases<'_> {
    fn manifests(&self, prefix: &str) -> Vec<Value> {
        let manifest = |(index, (kind, contents)): (usize, &(Kind, Value))| {
            kind.object(&self.cluster.here(&format!("{prefix}-{index}")), contents.clone())
        };
        self.all.iter().enumerate().map(manifest).collect()
    }

    /// Returns how many cases kubectl could apply.
    async fn apply_and_compare(&self) -> usize {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": self.manifests("oracle")});
        let file = write(self.cluster.folder.join("oracle.json"), list.to_string());
        let refusals = kubectl(
            &member().kubeconfig,
            &["apply", "--server-side", "--force-conflicts", "-f", file.to_str().unwrap()],
        )
        .await
        .err;
        self.cluster.deliver("w", &self.manifests("ours"), json!({})).await;
        let mut compared = 0;
        for (index, (kind, manifest)) in self.all.iter().enumerate() {
            if refusals.contains(&format!("\"oracle-{index}\" is invalid")) {
                continue;
            }
            let read = async |prefix: &str| {
                contents(
                    &self
                        .cluster
                        .local
                        .get(*kind, &self.cluster.here(&format!("{prefix}-{index}")))
                        .await,
                )
                .to_string()
            };
            let expected = read("oracle").await;
            until(
                &format!("case {index}, {manifest}, to be {expected}"),
                async || read("ours").await,
                |ours| *ours == expected,
            )
            .await;
            compared += 1;
        }
        compared
    }

    /// Says whether the server took the edit.
    async fn edit_both(&self, index: usize, generator: &mut Generator) -> bool {
        let (kind, api) = (self.all[index].0, &self.cluster.local);
        let [oracle, ours] =
            ["oracle", "ours"].map(|prefix| self.cluster.here(&format!("{prefix}-{index}")));
        let mut edited = contents(&api.get(kind, &oracle).await);
        let donor = generator.contents(kind);
        generator.edit(&mut edited, &donor);
        for path in [oracle, ours] {
            let patch =
                towline_control::json::merge_patch(&contents(&api.get(kind, &path).await), &edited);
            match api.objects(kind).merge(&key(&path), &patch).await {
                Err(error) if error.code() == Some(422) => return false,
                outcome => _ = outcome.unwrap(),
            }
        }
        true
    }
}

#[tokio::test]
async fn an_updated_or_repaired_object_is_what_server_side_apply_leaves() {
    let mut generator = Generator(Rng::with_seed(number("TOWLINE_MERGE_SEED", 1)));
    let count = number("TOWLINE_MERGE_CASES", 48) as usize;
    let cluster = Cluster::joined("differential", &[]).await;
    cluster.local.objects(CRD).create(&widget_definition()).await.unwrap();
    cluster
        .local
        .until_condition(CRD, "widgets.differential.example.com", "Established", "True")
        .await;
    let mut cases = Cases { cluster, all: Vec::new() };
    // The second manifests are an update of the first.
    for _ in 0..2 {
        cases.all = KINDS
            .into_iter()
            .cycle()
            .take(count)
            .map(|kind| (kind, generator.contents(kind)))
            .collect();
        assert_eq!(cases.apply_and_compare().await, count);
    }

    // The agent would repair one object between the two edits.
    cases.cluster.agent = None;
    let mut edits = 0;
    for index in 0..count {
        edits += usize::from(cases.edit_both(index, &mut generator).await);
    }
    cases.cluster.start(&[]);
    let compared = cases.apply_and_compare().await;
    println!("{count} cases: {edits} edits were valid, and kubectl could repair {compared}");
    assert!(edits > count / 2 && compared > count * 3 / 4);
    cases.cluster.until_work("w", "Applied", "True").await;
}
