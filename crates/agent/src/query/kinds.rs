//! Which of the kinds that the hub asks about the cluster serves.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use kube::Client;
use tokio::time::Instant;
use towline_api::{interpreter::TypeName, query::QueryStatus};
use towline_control::{Next, discovery, lock};

const RECHECK_SERVED: Duration = Duration::from_secs(300);
/// A CRD often arrives together with its first object, so the first looks come quickly.
const SOONEST_RECHECK: Duration = Duration::from_millis(500);
const LATEST_RECHECK: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct ServedKinds(Mutex<HashMap<TypeName, Finding>>);

#[derive(Clone, Copy)]
struct Finding {
    is_served: bool,
    first_asked: Instant,
    recheck_at: Instant,
}

impl ServedKinds {
    /// A kind that cannot be looked up keeps its last answer.
    pub(super) async fn answer(
        &self,
        local: &Client,
        asked: &[TypeName],
        status: &mut QueryStatus,
        errors: &mut Vec<String>,
    ) -> Next {
        let were_served = std::mem::take(&mut status.served_kinds);
        let were_unserved = std::mem::take(&mut status.unserved_kinds);
        if asked.is_empty() {
            return Next::Idle;
        }
        lock(&self.0).retain(|kind, _| asked.contains(kind));
        let mut next = Next::Idle;
        for kind in asked {
            let wait = match self.look_up(local, kind).await {
                Ok(found) => {
                    let list = if found.is_served {
                        &mut status.served_kinds
                    } else {
                        &mut status.unserved_kinds
                    };
                    list.push(kind.clone());
                    found.recheck_at.saturating_duration_since(Instant::now())
                }
                Err(error) => {
                    status.served_kinds.extend(were_served.contains(kind).then(|| kind.clone()));
                    status
                        .unserved_kinds
                        .extend(were_unserved.contains(kind).then(|| kind.clone()));
                    errors.push(format!("cannot look up {kind}: {error}"));
                    LATEST_RECHECK
                }
            };
            next = next.min(Next::After(wait));
        }
        next
    }

    async fn look_up(
        &self,
        local: &Client,
        kind: &TypeName,
    ) -> Result<Finding, towline_connect::RequestError> {
        let known = lock(&self.0).get(kind).copied();
        let now = Instant::now();
        if let Some(known) = known.filter(|known| now < known.recheck_at) {
            return Ok(known);
        }
        let (group, version) = kind.group_and_version();
        let all = discovery::kinds(local, group, version).await?;
        let is_served = all.iter().any(|served| served.kind == kind.kind);
        let first_asked = known.map_or(now, |known| known.first_asked);
        let backoff = ((now - first_asked) / 2).clamp(SOONEST_RECHECK, LATEST_RECHECK);
        let wait = if is_served { RECHECK_SERVED } else { backoff };
        let found = Finding { is_served, first_asked, recheck_at: now + wait };
        lock(&self.0).insert(kind.clone(), found);
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use towline_connect::{Credentials, Link, Route};

    use super::*;

    #[tokio::test]
    async fn kinds_keep_their_answers_while_the_api_server_is_down() {
        let closed = Route::new("cluster", "https://127.0.0.1:1".parse().unwrap(), None);
        let local = Link::new(closed, Credentials::default()).client();
        let asked = ["Served", "Unserved", "New"].map(|kind| TypeName::new("example.com/v1", kind));
        let mut status = QueryStatus::default();
        status.served_kinds.push(asked[0].clone());
        status.unserved_kinds.push(asked[1].clone());
        let mut errors = Vec::new();
        ServedKinds::default().answer(&local, &asked, &mut status, &mut errors).await;
        assert_eq!(status.served_kinds, asked[..1]);
        assert_eq!(status.unserved_kinds, asked[1..2]);
        assert_eq!(errors.len(), 3);
    }
}
