//! Tasks that end together.

use std::pin::Pin;

use tokio_util::sync::CancellationToken;

/// hyper spawns a task for each connection and stream. With this executor, one token ends them all.
#[derive(Clone, Default)]
pub(crate) struct Tasks(pub(crate) CancellationToken);

impl Tasks {
    pub(crate) fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        // Without the box, each wrapper would add the size of the future to its own.
        let work: Pin<Box<_>> = Box::pin(work);
        let token = self.0.clone();
        tokio::spawn(async move { drop(token.run_until_cancelled(work).await) });
    }
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, work: F) {
        self.spawn(work);
    }
}
