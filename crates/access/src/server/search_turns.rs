//! Limits how many searches a replica runs at once, since each can hold two pages in memory.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use towline_control::lock;

use crate::refusal::Refusal;

const MAX_SEARCHES: usize = 8;
/// A user who reads slowly keeps a turn for long, and must not keep all of them.
const MAX_SEARCHES_OF_USER: usize = 4;
const TURN_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct SearchTurns {
    all: Arc<Semaphore>,
    by_user: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// Dropping it lets another search run.
pub(super) struct SearchTurn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Default for SearchTurns {
    fn default() -> Self {
        Self { all: Semaphore::new(MAX_SEARCHES).into(), by_user: Mutex::default() }
    }
}

impl SearchTurns {
    pub(super) async fn wait(&self, user: &str) -> Result<SearchTurn, Refusal> {
        let both = async {
            let own = self.of_user(user).acquire_owned().await.ok()?;
            Some(SearchTurn { _permits: [own, self.all.clone().acquire_owned().await.ok()?] })
        };
        timeout(TURN_WITHIN, both).await.ok().flatten().ok_or_else(|| {
            Refusal::TooMany(format!(
                "the hub runs only {MAX_SEARCHES} searches at a time, and {MAX_SEARCHES_OF_USER} for one user"
            ))
        })
    }

    fn of_user(&self, user: &str) -> Arc<Semaphore> {
        let mut by_user = lock(&self.by_user);
        by_user.retain(|_, turns| turns.strong_count() > 0);
        let turns = by_user.get(user).and_then(Weak::upgrade);
        let turns = turns.unwrap_or_else(|| Semaphore::new(MAX_SEARCHES_OF_USER).into());
        by_user.insert(user.to_owned(), Arc::downgrade(&turns));
        turns
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::try_join_all};

    use super::*;

    #[tokio::test]
    async fn one_user_cannot_take_every_turn() {
        let turns = SearchTurns::default();
        let take_share = |user| try_join_all([user; MAX_SEARCHES_OF_USER].map(|it| turns.wait(it)));
        let first = take_share("ada").await.unwrap();
        assert!(turns.wait("ada").now_or_never().is_none());
        let _second = take_share("bob").await.unwrap();
        assert!(turns.wait("eve").now_or_never().is_none());
        drop(first);
        assert!(turns.wait("eve").await.is_ok());
    }
}
