//! What the agent goes by when it starts, before the hub has listed its works.

use towline_control::{Health, retry_forever};

use crate::{applied_work, context::Context, saved::SavedWork, work_id::WorkId};

impl Context {
    /// Returns nothing once the hub has listed its works, and the saved ones if the hub is away.
    pub(crate) async fn works_to_start_from(&self) -> Vec<SavedWork> {
        self.applied_works.cache().synced().await;
        for record in self.applied_works.cache().values() {
            let created = record.metadata.creation_timestamp.as_ref();
            self.oversight.restore.note_earlier_work(created.map(|time| time.0));
        }
        let saved = tokio::select! {
            biased;
            () = self.works.synced() => return Vec::new(),
            saved = self.load_if_hub_is_away() => saved,
        };
        tracing::info!("the hub is away, so the agent goes by its {} saved work(s)", saved.len());
        saved
    }

    async fn load_if_hub_is_away(&self) -> Vec<SavedWork> {
        let _ = self.works.health().wait_for(|health| matches!(health, Health::Failing(_))).await;
        // A copy that is older than the record would undo part of an update.
        let delivered = |id: WorkId| {
            let record = self.applied_works.get(&id)?;
            let is_evicting = applied_work::eviction_start_time(&record).is_some();
            let delivered = applied_work::delivered(&record).filter(|_| !is_evicting)?;
            Some((id.name, delivered.version()))
        };
        let wanted: Vec<_> = self.recorded_works().filter_map(delivered).collect();
        retry_forever(|| self.saved_works.load(&wanted)).await
    }
}
