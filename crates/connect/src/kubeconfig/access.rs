//! The result of reading a kubeconfig.

use crate::{Credentials, Link, Route, StreamingLink};

/// One context of a kubeconfig, with its cluster and user resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub route: Route,
    pub credentials: Credentials,
    pub namespace: Option<String>,
}

impl Access {
    pub fn link(&self) -> Link {
        Link::new(self.route.clone(), self.credentials.clone())
    }

    pub fn streaming_link(&self) -> StreamingLink {
        StreamingLink::new(self.route.clone(), self.credentials.clone())
    }
}
