//! The next write that an object needs, if any.

use serde_json::{Value, json};
use towline_api::json_limits;
use towline_control::json::{self, map_at};

use super::{
    desired::{Desired, Strategy},
    merge::{self, Difference},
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
    /// A merge patch of our marks, or of a finished Job's TTL.
    Mark(Value),
}

impl Desired {
    /// `baseline` is the fingerprint of what the server made of this manifest the last time.
    pub(super) fn next_write(&self, live: Option<&Value>, baseline: Option<&str>) -> Option<Write> {
        if self.is_frozen {
            let live = live?;
            return self.ttl_release(live).or_else(|| self.missing_marks(live));
        }
        let Some(live) = live else {
            return Some(
                self.server_side(self.new_contents())
                    .unwrap_or_else(|| Write::Create(self.new_object())),
            );
        };
        let is_current = self.is_applied_to(live) && !self.has_drifted(live, baseline);
        match &self.strategy {
            Strategy::Update if !is_current => Some(Write::Replace(self.merged(live))),
            Strategy::ServerSide(..) if !is_current => self.server_side_onto(live),
            _ => self.missing_marks(live),
        }
    }

    pub(super) fn new_object(&self) -> Value {
        let mut object = self.whole(self.new_contents());
        self.mark(&mut object);
        object
    }

    fn ttl_release(&self, live: &Value) -> Option<Write> {
        let ttl = self.ttl_to_release(live)?;
        let metadata = json!({ "resourceVersion": live["metadata"]["resourceVersion"] });
        let patch = json!({ "metadata": metadata, "spec": { "ttlSecondsAfterFinished": ttl } });
        // A patch would take the field from the manager that applies, and the next apply would conflict.
        self.server_side_onto(live).or(Some(Write::Mark(patch)))
    }

    /// Whether someone has changed a field since we applied this manifest.
    fn has_drifted(&self, live: &Value, baseline: Option<&str>) -> bool {
        self.baseline(live).is_some_and(|now| baseline != Some(&now))
    }

    /// What to remember if the server did not store the manifest as written: it may default, drop
    /// or reword fields (`1000m` is `1`), and webhooks may change them. None of that is drift.
    pub(super) fn baseline(&self, written: &Value) -> Option<String> {
        self.with_differences(written, |all| {
            let stored: Vec<_> = all.iter().map(|one| json!([one.path, one.live])).collect();
            (!all.is_empty()).then(|| json::digest(&json!([self.digest, stored])))
        })
    }

    pub(super) fn differing_paths(&self, live: &Value) -> Vec<String> {
        self.with_differences(live, |all| all.into_iter().map(|one| one.path).collect())
    }

    /// A baseline ends the writing, but hides nothing: these sentences name each field that the
    /// server has dropped, or stored with another meaning.
    pub(super) fn lost_fields(&self, live: &Value, baseline: Option<&str>) -> Vec<String> {
        if baseline.is_none() || self.has_drifted(live, baseline) {
            return Vec::new();
        }
        self.with_differences(live, |all| {
            let paths = |is_meant: fn(&Difference<'_>) -> bool| {
                let paths: Vec<_> =
                    all.iter().filter(|one| is_meant(one)).map(|one| &*one.path).collect();
                (!paths.is_empty()).then(|| paths.join(", "))
            };
            let dropped = paths(|one| one.is_dropped())
                .map(|paths| format!("the server did not keep {paths}; is it misspelt?"));
            let overruled = paths(|one| one.is_overruled())
                .map(|paths| format!("the server or a webhook stores another value at {paths}"));
            dropped.into_iter().chain(overruled).collect()
        })
    }

    fn with_differences<R>(&self, live: &Value, read: impl FnOnce(Vec<Difference<'_>>) -> R) -> R {
        match self.strategy {
            Strategy::CreateOnly => read(Vec::new()),
            _ => read(merge::differences(&self.schema.root, live, &self.wanted(live, false))),
        }
    }

    /// The fields to set on `live`. `is_change` says that it has yet to get this manifest.
    pub(super) fn wanted(&self, live: &Value, is_change: bool) -> Value {
        let before = match self.last_applied(live) {
            _ if !is_change => Value::Null,
            // A stamp with no shape cannot vouch for any placeholder.
            Some((_, "")) => json!(0),
            _ => self.earlier_shape(live),
        };
        let contents = self.contents_for(live, &before);
        match &self.strategy {
            Strategy::ServerSide(_, ignored) => {
                ignored.deferring_to(&self.schema.root, live, &contents, is_change)
            }
            _ => contents,
        }
    }

    /// What our last manifest set, if that was not this one.
    fn earlier_shape(&self, live: &Value) -> Value {
        let shape = match self.last_applied(live) {
            Some((digest, _)) if digest == self.digest => None,
            Some((_, shape)) => json_limits::parse(shape).ok().filter(Value::is_object),
            // Someone else's keys would stay for ever in a ConfigMap or Secret that we adopt.
            None if self.kind.is_plain_data
                && !self.owner.owns(live)
                && live["type"] != "kubernetes.io/service-account-token" =>
            {
                let has_data =
                    ["data", "binaryData"].iter().any(|field| !self.body[field].is_null());
                has_data.then(|| json!({ "data": 0, "binaryData": 0 }))
            }
            None => None,
        };
        shape.unwrap_or_default()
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

    /// The live object with the manifest merged in, and with our marks.
    fn merged(&self, live: &Value) -> Value {
        let mut object = self.merged_fields(live, &self.wanted(live, !self.is_applied_to(live)));
        self.drop_former_keys(live, &mut object);
        self.mark(&mut object);
        object
    }

    pub(super) fn merged_fields(&self, live: &Value, wanted: &Value) -> Value {
        let mut object = merge::merge(&self.schema.root, live, wanted, &self.earlier_shape(live));
        map_at(&mut object, &["metadata"]).remove("managedFields");
        self.kind.keep_assigned(live, &mut object);
        self.kind.align_aliases(live, &mut object);
        self.typed(object)
    }

    fn server_side_onto(&self, live: &Value) -> Option<Write> {
        let mut contents = self.wanted(live, !self.is_applied_to(live));
        // Values that we took from the cluster must not overwrite newer ones.
        if contents != self.body {
            contents["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        }
        self.server_side(contents)
    }

    fn server_side(&self, mut contents: Value) -> Option<Write> {
        let Strategy::ServerSide(config, _) = &self.strategy else { return None };
        self.kind.align_aliases(&Value::Null, &mut contents);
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
    use towline_kinds::Kind;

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
            kind: Kind::of(&manifest),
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
        assert!(wanted.has_drifted(&live, baseline.as_deref()));
        assert_eq!(wanted.differing_paths(&live), [".spec.cpu"]);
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
            kind: Kind::of(&manifest),
            manifest,
            problem: None,
            options,
        };
        let wanted =
            Desired::new(&target, &Owner::new("w", "1"), &Default::default()).ok().unwrap();
        let mut live = wanted.body.clone();
        live["data"]["password"] = json!("cm90YXRlZA==");
        assert!(!wanted.has_drifted(&live, None));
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
