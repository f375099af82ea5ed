//! Pauses, resumes, cordons and labels a cluster.

use kube::ResourceExt;
use serde_json::{Map, Value, json};
use towline_api::{
    cluster::{Taint, TaintEffect},
    maintenance::{
        CORDON_TAINT, HUB_RESTORED, PAUSE_ANNOTATION, Pause, RESTORE_CLAIM,
        RESTORE_RELEASED_ANNOTATION,
    },
};

use super::{Error, Member};

/// An agent's status can come between a read and a write.
const MAX_ATTEMPTS: usize = 10;

impl Member {
    pub async fn pause(&self, pause: &Pause) -> Result<(), Error> {
        self.annotate(json!({ PAUSE_ANNOTATION: json!(pause).to_string() })).await
    }

    /// Ends a pause, and releases what the agent holds after a restore of the hub.
    pub async fn resume(&self) -> Result<(), Error> {
        let mut annotations = json!({ PAUSE_ANNOTATION: null });
        if self.cluster.conditions().is_true(HUB_RESTORED) {
            annotations[RESTORE_RELEASED_ANNOTATION] = json!(self.cluster.claim(RESTORE_CLAIM));
        }
        self.annotate(annotations).await
    }

    /// A null value removes its label.
    pub async fn label(&self, labels: &Map<String, Value>) -> Result<(), Error> {
        Ok(self
            .patch(&json!({ "metadata": { "uid": self.cluster.uid(), "labels": labels } }))
            .await?)
    }

    /// The taints are one list, so the write names the version that it has read.
    pub async fn set_cordoned(&self, is_cordoned: bool) -> Result<(), Error> {
        let mut cluster = self.cluster.clone();
        let mut attempt = 1;
        loop {
            let mut taints = cluster.spec.taints.clone();
            taints.retain(|taint| !taint.is_cordon());
            if is_cordoned {
                let effect = TaintEffect::NoSelectIfNew;
                taints.push(Taint {
                    key: CORDON_TAINT.into(),
                    value: String::new(),
                    effect,
                    time_added: None,
                });
            }
            let metadata =
                json!({ "uid": self.cluster.uid(), "resourceVersion": cluster.resource_version() });
            match self.patch(&json!({ "metadata": metadata, "spec": { "taints": taints } })).await {
                Err(failure) if failure.cause.is_conflict() && attempt < MAX_ATTEMPTS => {
                    attempt += 1
                }
                written => return Ok(written?),
            }
            cluster = Self::read(&self.client, &cluster.name_any()).await?.cluster;
        }
    }

    async fn annotate(&self, annotations: Value) -> Result<(), Error> {
        Ok(self
            .patch(
                &json!({ "metadata": { "uid": self.cluster.uid(), "annotations": annotations } }),
            )
            .await?)
    }
}
