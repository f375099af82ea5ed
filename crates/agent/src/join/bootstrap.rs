//! The bootstrap kubeconfigs, followed as they change.

use std::{convert::Infallible, path::Path, time::Duration};

use futures::future::join_all;
use kube::Client;
use tokio::sync::watch;
use towline_connect::{Access, Kubeconfig, KubeconfigError};

use crate::{Bootstrap, Options, secret::Watched};

/// A kubeconfig can name other files, and a mounted one changes through a link: reading it again
/// catches what file notifications miss.
const REREAD: Duration = Duration::from_secs(1);

enum Source<'a> {
    File(&'a Path),
    Secret(Watched),
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Unreadable {
    pub(super) problems: Vec<String>,
    pub(super) any_exists: bool,
}

impl Source<'_> {
    fn exists(&self) -> bool {
        match self {
            Self::File(path) => path.exists(),
            Self::Secret(secret) => !secret.cache.is_absent(&secret.key),
        }
    }

    fn read(&self) -> Result<Access, KubeconfigError> {
        match self {
            Self::File(path) => Kubeconfig::read(path),
            Self::Secret(secret) => {
                Kubeconfig::from_secret(&secret.key.to_string(), secret.contents().data.clone())
            }
        }?
        .access(None)
    }
}

pub(super) fn check_files(bootstraps: &[Bootstrap]) -> Result<(), KubeconfigError> {
    bootstraps.iter().try_for_each(|bootstrap| match bootstrap {
        Bootstrap::File(path) => Source::File(path).read().map(drop),
        Bootstrap::Secret(_) => Ok(()),
    })
}

/// The readable ones in order, and the task that keeps them current. One that breaks keeps its
/// last good contents, since it may be in the middle of an edit.
pub(super) async fn follow<'a>(
    home: &Client,
    options: &'a Options,
) -> (
    watch::Receiver<Vec<Access>>,
    watch::Receiver<Unreadable>,
    impl Future<Output = Infallible> + use<'a>,
) {
    let sources = join_all(options.bootstraps.iter().map(async |bootstrap| match bootstrap {
        Bootstrap::File(path) => Source::File(path),
        Bootstrap::Secret(name) => {
            Source::Secret(Watched::open(home, &options.namespace, name).await)
        }
    }));
    let mut sources: Vec<_> =
        sources.await.into_iter().map(|source| (source, None, None)).collect();
    let (problems, unreadable) = watch::channel(Unreadable::default());
    let mut read = move || {
        let (mut readable, mut unreadable) = (Vec::new(), Unreadable::default());
        for (source, good, last_error) in &mut sources {
            let error = source.read().map(|access| *good = Some(access)).err();
            if let Some(error) = error.as_ref().filter(|_| error != *last_error) {
                tracing::warn!("waiting for a correction to the bootstrap {error}");
            }
            unreadable.problems.extend(error.as_ref().map(ToString::to_string));
            unreadable.any_exists |= source.exists();
            *last_error = error;
            readable.extend(good.clone());
        }
        problems.send_if_modified(|old| std::mem::replace(old, unreadable.clone()) != unreadable);
        readable
    };
    let (sender, receiver) = watch::channel(read());
    let task = async move {
        loop {
            tokio::time::sleep(REREAD).await;
            let current = read();
            if *sender.borrow() != current {
                tracing::info!("a bootstrap kubeconfig has changed");
                sender.send_replace(current);
            }
        }
    };
    (receiver, unreadable, task)
}
