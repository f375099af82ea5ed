//! Stops the caches that a piece of work has started, once that work is dropped.
//!
//! A listener often holds other caches, or its own. Such caches keep each other alive, so dropping
//! their readers would leave their watches open and their contents in memory.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use towline_connect::RequestError;

use super::shared::Shared;
use crate::{Health, lock};

tokio::task_local! {
    static END: CancellationToken;
}

/// Runs `work`. The caches that it starts stop when it ends or is dropped, so none may outlive it.
pub(crate) async fn with_own_caches<T>(work: impl Future<Output = T>) -> T {
    let end = current_end().child_token();
    let _guard = end.clone().drop_guard();
    END.scope(end, work).await
}

/// Runs `watch` until the surrounding [`with_own_caches`] ends, and then drops the cache's listeners.
pub(super) fn until_owner_ends(
    cache: Arc<Shared>,
    watch: impl Future<Output = ()>,
) -> impl Future<Output = ()> {
    let end = current_end();
    // A listener runs in this task, and may start further caches.
    END.scope(end.clone(), async move {
        end.run_until_cancelled(watch).await;
        cache
            .health
            .send_replace(Health::Failing(RequestError::Other("the watch has ended".into())));
        let _listeners = std::mem::take(&mut *lock(&cache.listeners));
    })
}

/// Outside of [`with_own_caches`], the token is never cancelled.
fn current_end() -> CancellationToken {
    END.try_with(Clone::clone).unwrap_or_default()
}
