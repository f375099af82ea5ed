//! Whether the watch of one kind works, and what an overview lacks if it doesn't.

use tokio::sync::watch;
use towline_connect::RequestError;
use towline_control::{Cache, Health};

#[derive(Clone)]
pub(crate) struct WatchStatus {
    pub(super) plural: String,
    health: watch::Receiver<Health>,
    /// The error for which the watch was stopped, if it was.
    pub(super) refusal: Option<RequestError>,
}

impl WatchStatus {
    /// Waits for the first list. Stops the watch of a kind that the hub lacks or forbids.
    pub(crate) async fn after_first_list<T: PartialEq + Send + Sync + 'static>(
        cache: &Cache<T>,
    ) -> Self {
        cache.is_current().await;
        let health = cache.health();
        let refusal =
            watch_failure(&health).filter(|error| matches!(error.code(), Some(403 | 404)));
        cache.suspend(refusal.is_some());
        Self { plural: cache.objects().plural().to_owned(), health, refusal }
    }

    pub(super) fn is_forbidden(&self) -> bool {
        self.refusal.as_ref().is_some_and(|error| error.code() == Some(403))
    }

    /// The first of them, under the names of all.
    pub(super) fn joined(all: Vec<Self>) -> Option<Self> {
        let plural = Vec::from_iter(all.iter().map(|watch| &*watch.plural)).join(", ");
        Some(Self { plural, ..all.into_iter().next()? })
    }

    pub(crate) fn unread(&self, is_hub_lost: bool) -> Option<Unread> {
        let error = match &self.refusal {
            Some(error) => error.clone(),
            // An outage of the whole hub is reported once, and not for each kind.
            None if is_hub_lost => return None,
            None => watch_failure(&self.health)?,
        };
        let is_forbidden = self.is_forbidden();
        // A kind that the hub does not serve has no objects to miss.
        (!error.is_not_found()).then(|| Unread { plural: self.plural.clone(), is_forbidden, error })
    }

    pub(super) fn problem(&self, is_hub_lost: bool) -> Option<String> {
        let Unread { plural, is_forbidden, error } = self.unread(is_hub_lost)?;
        let effect = if is_forbidden { "left out" } else { "missing or out of date" };
        Some(format!("Its {plural} are {effect}: {error}"))
    }
}

/// A kind that cannot be watched.
pub(crate) struct Unread {
    pub(crate) plural: String,
    pub(crate) is_forbidden: bool,
    pub(crate) error: RequestError,
}

pub(super) fn watch_failure(health: &watch::Receiver<Health>) -> Option<RequestError> {
    match &*health.borrow() {
        Health::Failing(error) => Some(error.clone()),
        _ => None,
    }
}
