//! Writes a work's status to the hub: whole, shortened, as a summary or in part.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;
use towline_api::{Condition, work::ManifestWork, work_status::ManifestWorkStatus};
use towline_control::{Failure, Next, Step};

use crate::{
    application::ApplicationState, context::Context, status_size, status_summary,
    status_update::StatusUpdate,
};

/// While an application's objects come up, its status follows their details no faster than this.
const DETAIL_INTERVAL: Duration = Duration::from_secs(5);

impl Context {
    pub(crate) async fn write_condition(
        &self,
        work: &Arc<ManifestWork>,
        condition: Condition,
    ) -> Result<(), Failure> {
        let mut status = work.status.clone().unwrap_or_default();
        status.conditions.set(condition.at_generation(work.metadata.generation), Timestamp::now());
        self.write_status(work, &status).await?;
        Ok(())
    }

    /// Writes as much of the status as the hub's API server stores. Returns `work` itself if the hub
    /// has that already.
    pub(crate) async fn write_status(
        &self,
        work: &Arc<ManifestWork>,
        whole: &ManifestWorkStatus,
    ) -> Result<Arc<ManifestWork>, Failure> {
        let step = "update its status";
        for length in status_size::lengths(work, whole) {
            let status = status_size::shorten(work, whole, *length, Timestamp::now());
            match self.works.patch_status(work, work.status.as_ref(), &*status).await {
                Err(error) if error.is_too_large() => {}
                written => return written.step(step),
            }
        }
        Err(Failure::new(step, "the work leaves no room for one on the hub; split the work"))
    }

    /// Returns nothing if the write is put off, and then brings `next` forward.
    pub(crate) async fn write_summary(
        &self,
        work: &Arc<ManifestWork>,
        whole: ManifestWorkStatus,
        application: &mut ApplicationState,
        next: &mut Next,
    ) -> Result<Option<Arc<ManifestWork>>, Failure> {
        let summary = status_summary::summarize(whole, Timestamp::now());
        let old = work.status.as_ref();
        if old == Some(&summary) {
            return Ok(Some(work.clone()));
        }
        let wait =
            application.status_written_at.and_then(|at| DETAIL_INTERVAL.checked_sub(at.elapsed()));
        if let Some(wait) = wait
            && old.is_some_and(|old| status_summary::differs_only_in_detail(old, &summary))
        {
            *next = Next::After(wait).min(*next);
            return Ok(None);
        }
        let written = self.works.patch_status(work, old, &summary).await;
        application.status_written_at = Some(Instant::now());
        written.map(Some).step("update its status")
    }

    pub(crate) async fn write_status_update(
        &self,
        work: Arc<ManifestWork>,
        update: StatusUpdate,
    ) -> Result<(), Failure> {
        let operations = update.json_patch();
        let edit = |work: &mut ManifestWork| update.apply_to(work.status.get_or_insert_default());
        self.works
            .patch_status_in_place(work, operations, edit)
            .await
            .step("update part of its status")
    }
}
