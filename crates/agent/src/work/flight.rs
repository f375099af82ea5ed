//! A write that may outlast the pass that began it, so that a slow webhook holds up only its object.

use std::time::Duration;

use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use towline_control::{Panic, Queue, catch_panic};

use super::WorkId;

/// How long a pass waits for one write before it goes on.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Flight<T> {
    pub(super) started: Instant,
    outcome: oneshot::Receiver<Result<T, Panic>>,
    task: AbortOnDropHandle<()>,
}

impl<T: Send + 'static> Flight<T> {
    /// If it ends after the pass has gone on, it wakes the work.
    pub(super) fn launch(
        write: impl Future<Output = T> + Send + 'static,
        queue: &Queue<WorkId>,
        work: &WorkId,
    ) -> Self {
        let ((sender, outcome), queue, work, started) =
            (oneshot::channel(), queue.clone(), work.clone(), Instant::now());
        let task = tokio::spawn(async move {
            if sender.send(catch_panic(write).await).is_ok() && started.elapsed() >= PATIENCE {
                queue.add(work);
            }
        });
        Self { started, outcome, task: AbortOnDropHandle::new(task) }
    }

    /// Nothing while it is still under way. A panic in the write becomes one of the pass.
    pub(super) async fn land(&mut self) -> Option<T> {
        let outcome = timeout_at(self.started + PATIENCE, &mut self.outcome).await.ok()?.ok()?;
        Some(outcome.unwrap_or_else(|panic| panic.resume()))
    }

    pub(super) fn is_under_way(&self) -> bool {
        !self.task.is_finished()
    }
}
