//! Runs a kind's `Retain` script, which keeps some of the cluster's own values in each update.

use serde_json::Value;
use towline_api::work_status::MANAGED_LABEL;
use towline_control::json::map_at;
use towline_kinds::interpreter::{Interpreter, ScriptFailure};

use super::desired::Desired;

impl Desired {
    /// To be called whenever the object has been read, or an update could undo a newer value.
    pub(crate) fn retain_from(&mut self, live: &Value) -> Result<(), ScriptFailure> {
        self.retained = None;
        if self.scripts.is_empty() || self.must_leave_alone(live) {
            return Ok(());
        }
        let mut observed = self.typed(live.clone());
        map_at(&mut observed, &["metadata"]).remove("managedFields");
        let interpreter = Interpreter::new(self.scripts.clone());
        let Some(kept) = interpreter.retain(&self.typed(self.body.clone()), &observed) else {
            return Ok(());
        };
        let mut kept = kept?;
        map_at(&mut kept, &[])
            .retain(|field, _| !["apiVersion", "kind", "status"].contains(&&**field));
        map_at(&mut kept, &["metadata"])
            .retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&&**field));
        map_at(&mut kept, &["metadata", "labels"]).insert(MANAGED_LABEL.into(), "true".into());
        self.retained = Some(kept);
        Ok(())
    }
}
