//! The next write that an object needs, if any.

use serde_json::{Value, json};
use towline_control::json::{self, map_at};

use super::{
    desired::{Desired, Strategy},
    fields::{self, Merge},
};

#[derive(Debug, PartialEq)]
pub(super) enum Write {
    Create(Value),
    Replace(Value),
    ServerSideApply {
        object: Value,
        manager: String,
        force: bool,
    },
    /// A merge patch of our marks alone.
    Mark(Value),
}

impl Desired {
    /// `baseline` is the fingerprint of what the server made of this manifest the last time.
    pub(super) fn next_write(&self, live: Option<&Value>, baseline: Option<&str>) -> Option<Write> {
        if self.is_frozen {
            return self.missing_marks(live?);
        }
        let Some(live) = live else {
            return Some(match &self.strategy {
                Strategy::ServerSide(..) => self.server_side(self.body.clone())?,
                _ => {
                    let mut object = self.whole(self.body.clone());
                    self.mark(&mut object);
                    Write::Create(object)
                }
            });
        };
        let is_current = self.is_applied_to(live) && self.drift(live, baseline).is_none();
        match &self.strategy {
            Strategy::Update if !is_current => Some(Write::Replace(self.merged(live, usize::MAX))),
            Strategy::ServerSide(_, ignored) if !is_current => {
                let mut contents =
                    ignored.deferring_to(live, &self.body, !self.is_applied_to(live));
                // Values that we took from the cluster must not overwrite newer ones.
                if !ignored.is_empty() {
                    contents["metadata"]["resourceVersion"] =
                        live["metadata"]["resourceVersion"].clone();
                }
                self.server_side(contents)
            }
            _ => self.missing_marks(live),
        }
    }

    /// The first field that someone has changed since we applied this manifest.
    pub(super) fn drift(&self, live: &Value, baseline: Option<&str>) -> Option<String> {
        let compared = self.compared(live)?;
        let path = fields::difference(live, &compared)?;
        (baseline != Some(&self.fingerprint(live, &compared))).then_some(path)
    }

    /// What to remember if the server did not store the manifest as written: it may default, drop
    /// or reword fields (`1000m` is `1`), and webhooks may change them. None of that is drift.
    pub(super) fn baseline(&self, written: &Value) -> Option<String> {
        let compared = self.compared(written)?;
        fields::difference(written, &compared).map(|_| self.fingerprint(written, &compared))
    }

    /// Whether `live` is just what the server made of the manifest, which was something else.
    pub(super) fn is_reworded_as(&self, live: &Value, baseline: Option<&str>) -> bool {
        baseline.is_some() && self.baseline(live).as_deref() == baseline
    }

    fn compared(&self, live: &Value) -> Option<Value> {
        match &self.strategy {
            Strategy::Update => Some(self.retaining(live)),
            Strategy::ServerSide(_, ignored) => Some(ignored.deferring_to(live, &self.body, false)),
            Strategy::CreateOnly => None,
        }
    }

    fn fingerprint(&self, live: &Value, compared: &Value) -> String {
        json::digest(&json!([self.digest, fields::projection(live, compared)]))
    }

    pub(super) fn missing_marks(&self, live: &Value) -> Option<Write> {
        let old = json!({ "metadata": live["metadata"] });
        let mut new = old.clone();
        self.mark(&mut new);
        (old != new).then(|| {
            let mut patch = json::merge_patch(&old, &new);
            patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            Write::Mark(patch)
        })
    }

    /// The live object with the manifest merged in, to `depth` levels below its top.
    pub(super) fn merged(&self, live: &Value, depth: usize) -> Value {
        let is_changed = !self.is_applied_to(live);
        let shape = self
            .last_applied(live)
            .filter(|_| is_changed)
            .and_then(|(_, shape)| serde_json::from_str(shape).ok());
        let mut before = shape.filter(Value::is_object).unwrap_or(json!({}));
        let is_token = live["type"] == "kubernetes.io/service-account-token";
        if is_changed
            && self.api_version == "v1"
            && ["ConfigMap", "Secret"].contains(&&*self.kind)
            && !is_token
            && ["data", "binaryData"].iter().any(|field| !self.body[field].is_null())
        {
            (before["data"], before["binaryData"]) = (json!(0), json!(0));
        }
        let merge = Merge { depth, keep_added_items: self.keeps_added_items() };
        let mut object = merge.apply(live, &self.retaining(live), &before);
        let whole = Merge { depth: usize::MAX, ..merge };
        object["metadata"] = whole.apply(&live["metadata"], &self.body["metadata"], &Value::Null);
        map_at(&mut object, &["metadata"]).remove("managedFields");
        self.drop_former_keys(live, &mut object);
        self.mark(&mut object);
        self.typed(object)
    }

    fn server_side(&self, contents: Value) -> Option<Write> {
        let Strategy::ServerSide(config, _) = &self.strategy else { return None };
        Some(Write::ServerSideApply {
            object: self.whole(contents),
            manager: config.field_manager.clone(),
            force: config.force,
        })
    }

    fn whole(&self, mut contents: Value) -> Value {
        map_at(&mut contents, &["metadata"]).extend(self.uncompared.clone());
        self.typed(contents)
    }
}

#[cfg(test)]
mod tests {
    use towline_api::work_status::ResourceMeta;

    use super::{
        super::{
            desired::Owner,
            target::{ManifestOptions, Target},
        },
        *,
    };

    fn desired(work: &str, manifest: Value, orphan: bool) -> Desired {
        let kind = manifest["kind"].as_str().unwrap().to_owned();
        let meta = ResourceMeta { kind, name: "a".into(), ..ResourceMeta::default() };
        let target = Target {
            meta,
            manifest,
            problem: None,
            options: ManifestOptions { orphan, ..ManifestOptions::default() },
        };
        Desired::new(&target, &Owner::new(work, &format!("{work}-uid")), &Default::default())
            .ok()
            .unwrap()
    }

    fn written(desired: &Desired, live: Option<&Value>) -> Value {
        match desired.next_write(live, None) {
            Some(Write::Create(object) | Write::Replace(object)) => object,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn what_the_server_made_of_a_manifest_is_no_drift_but_a_later_edit_is() {
        let wanted =
            desired("w", json!({"kind": "K", "spec": {"cpu": "1000m"}, "status": {"x": 1}}), false);
        let mut live = written(&wanted, None);
        assert_eq!((wanted.next_write(Some(&live), None), wanted.baseline(&live)), (None, None));

        live["spec"] = json!({"cpu": "1", "default": true});
        let baseline = wanted.baseline(&live);
        assert_eq!(wanted.next_write(Some(&live), baseline.as_deref()), None);
        live["spec"]["cpu"] = json!("2");
        assert_eq!(wanted.drift(&live, baseline.as_deref()).as_deref(), Some(".spec.cpu"));
    }

    #[test]
    fn labels_are_merged_and_only_a_minus_removes_one() {
        let labelled =
            |labels| desired("w", json!({"kind": "K", "metadata": {"labels": labels}}), false);
        let live = written(&labelled(json!({"stays": "1", "goes": "1"})), None);
        let live = written(&labelled(json!({"goes-": "", "new": "1"})), Some(&live));
        assert_eq!(
            live["metadata"]["labels"],
            json!({"stays": "1", "new": "1", "towline.dev/managed": "true"})
        );
    }

    #[test]
    fn two_works_that_agree_share_an_object_in_peace() {
        let labelled = |work, key: &str| {
            desired(work, json!({"kind": "K", "metadata": {"labels": {key: "1"}}}), false)
        };
        let (first, second) = (labelled("first", "a"), labelled("second", "b"));
        let live = written(&second, Some(&written(&first, None)));
        assert_eq!(
            (first.next_write(Some(&live), None), second.next_write(Some(&live), None)),
            (None, None)
        );
        assert!(first.owner.owns(&live) && first.owner.shares(&live));
    }

    #[test]
    fn an_ignored_key_of_string_data_keeps_the_clusters_value() {
        let manifest = json!({"kind": "Secret", "stringData": {"password": "first"}});
        let strategy = json!({"type": "ServerSideApply", "serverSideApply": {"ignoreFields": [{"jsonPointers": ["/stringData/password"]}]}});
        let options = ManifestOptions {
            strategy: serde_json::from_value(strategy).unwrap(),
            ..ManifestOptions::default()
        };
        let target = Target {
            meta: ResourceMeta { kind: "Secret".into(), ..ResourceMeta::default() },
            manifest,
            problem: None,
            options,
        };
        let wanted =
            Desired::new(&target, &Owner::new("w", "1"), &Default::default()).ok().unwrap();
        let mut live = wanted.body.clone();
        live["data"]["password"] = json!("cm90YXRlZA==");
        assert_eq!(wanted.drift(&live, None), None);
    }

    #[test]
    fn orphaning_only_takes_the_owner_off() {
        let live = written(&desired("w", json!({"kind": "K"}), false), None);
        let patch = json!({"metadata": {"ownerReferences": [], "resourceVersion": null}});
        assert_eq!(
            desired("w", json!({"kind": "K"}), true).next_write(Some(&live), None),
            Some(Write::Mark(patch))
        );
    }
}
