//! The pages' addresses. The first parameter names the page, and the others hold its filters.

use towline_control::Key;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Page {
    Overview {
        filter: String,
    },
    Cluster(String),
    Work {
        cluster: String,
        name: String,
    },
    Pod(PodAddress),
    Applications(Listing),
    Application(Key),
    /// An application on one cluster.
    Delivery {
        application: Key,
        cluster: String,
    },
    Difference {
        application: Key,
        from: u64,
        to: u64,
    },
    Matrix(MatrixAddress),
    Propagation(Listing),
    Propagated {
        kind: String,
        key: Key,
    },
    Placements(Listing),
    Placement(Key),
    Fleet,
    AddOn(String),
}

/// A part of a long list.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Listing {
    pub(super) filter: String,
    /// The first is 0.
    pub(super) page: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MatrixAddress {
    pub(super) clusters: Listing,
    pub(super) applications: String,
    /// The key of a label.
    pub(super) group_by: String,
    pub(super) only_unhealthy: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PodAddress {
    pub(super) cluster: String,
    pub(super) key: Key,
    /// If it is empty, the page chooses one.
    pub(super) container: String,
    /// The log is the one from before the last restart.
    pub(super) previous: bool,
}

impl Page {
    pub(super) fn parse(query: &str) -> Self {
        let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let get = |name: &str| {
            let found = pairs.iter().find(|(other, _)| other == name);
            found.map(|(_, value)| value.clone()).unwrap_or_default()
        };
        let number = |name| get(name).parse::<u64>().unwrap_or(0);
        let page = get("page").parse::<usize>().unwrap_or(0).saturating_sub(1);
        let listing = Listing { filter: get("q"), page };
        let (name, value) = pairs.first().cloned().unwrap_or_default();
        let cluster = get("cluster");
        match &*name {
            "cluster" => Self::Cluster(value),
            "work" => Self::Work { cluster, name: value },
            "pod" => Self::Pod(PodAddress {
                cluster,
                key: key(&value),
                container: get("container"),
                previous: !get("previous").is_empty(),
            }),
            "rollouts" => Self::Applications(listing),
            "rollout" if !cluster.is_empty() => {
                Self::Delivery { application: key(&value), cluster }
            }
            "rollout" => Self::Application(key(&value)),
            "diff" => Self::Difference {
                application: key(&value),
                from: number("from"),
                to: number("to"),
            },
            "matrix" => Self::Matrix(MatrixAddress {
                clusters: listing,
                applications: get("apps"),
                group_by: get("by"),
                only_unhealthy: !get("unhealthy").is_empty(),
            }),
            "propagation" => Self::Propagation(listing),
            "object" => Self::Propagated { kind: get("kind"), key: key(&value) },
            "placements" => Self::Placements(listing),
            "placement" => Self::Placement(key(&value)),
            "fleet" => Self::Fleet,
            "addon" => Self::AddOn(value),
            _ => Self::Overview { filter: listing.filter },
        }
    }

    pub(super) fn href(&self) -> String {
        let flag = |is_set: bool| if is_set { "1".to_owned() } else { String::new() };
        let (name, value, others) = match self {
            Self::Overview { filter } => ("q", filter.clone(), Vec::new()),
            Self::Cluster(name) => ("cluster", name.clone(), Vec::new()),
            Self::Work { cluster, name } => {
                ("work", name.clone(), vec![("cluster", cluster.clone())])
            }
            Self::Pod(pod) => {
                let others = vec![
                    ("cluster", pod.cluster.clone()),
                    ("container", pod.container.clone()),
                    ("previous", flag(pod.previous)),
                ];
                ("pod", pod.key.to_string(), others)
            }
            Self::Applications(listing) => ("rollouts", String::new(), listing.pairs()),
            Self::Application(key) => ("rollout", key.to_string(), Vec::new()),
            Self::Delivery { application, cluster } => {
                ("rollout", application.to_string(), vec![("cluster", cluster.clone())])
            }
            Self::Difference { application, from, to } => {
                let others = vec![("from", from.to_string()), ("to", to.to_string())];
                ("diff", application.to_string(), others)
            }
            Self::Matrix(matrix) => {
                let mut others = matrix.clusters.pairs();
                others.extend([
                    ("apps", matrix.applications.clone()),
                    ("by", matrix.group_by.clone()),
                    ("unhealthy", flag(matrix.only_unhealthy)),
                ]);
                ("matrix", String::new(), others)
            }
            Self::Propagation(listing) => ("propagation", String::new(), listing.pairs()),
            Self::Propagated { kind, key } => {
                ("object", key.to_string(), vec![("kind", kind.clone())])
            }
            Self::Placements(listing) => ("placements", String::new(), listing.pairs()),
            Self::Placement(key) => ("placement", key.to_string(), Vec::new()),
            Self::Fleet => ("fleet", String::new(), Vec::new()),
            Self::AddOn(name) => ("addon", name.clone(), Vec::new()),
        };
        let mut query = form_urlencoded::Serializer::for_suffix(String::from("?"), 1);
        query.append_pair(name, &value);
        query.extend_pairs(others.into_iter().filter(|(_, value)| !value.is_empty())).finish()
    }

    pub(super) fn menu() -> [Self; 6] {
        [
            Self::Overview { filter: String::new() },
            Self::Applications(Listing::default()),
            Self::Matrix(MatrixAddress::default()),
            Self::Propagation(Listing::default()),
            Self::Placements(Listing::default()),
            Self::Fleet,
        ]
    }

    /// The item of the menu that it is under.
    pub(super) fn section(&self) -> &'static str {
        match self {
            Self::Overview { .. } | Self::Cluster(_) | Self::Work { .. } | Self::Pod(_) => {
                "Overview"
            }
            Self::Applications(_)
            | Self::Application(_)
            | Self::Delivery { .. }
            | Self::Difference { .. } => "Applications",
            Self::Matrix(_) => "Matrix",
            Self::Propagation(_) | Self::Propagated { .. } => "Propagation",
            Self::Placements(_) | Self::Placement(_) => "Placements",
            Self::Fleet | Self::AddOn(_) => "Fleet",
        }
    }

    pub(super) fn title(&self) -> String {
        match self {
            Self::Cluster(name) | Self::AddOn(name) => name.clone(),
            Self::Work { cluster, name } => format!("{name} on {cluster}"),
            Self::Pod(pod) => format!("{} on {}", pod.key, pod.cluster),
            Self::Delivery { application, cluster } => format!("{application} on {cluster}"),
            Self::Difference { application, from, to } => {
                format!("{application}, revision {from} to {to}")
            }
            Self::Application(key) | Self::Placement(key) | Self::Propagated { key, .. } => {
                key.to_string()
            }
            _ => self.section().into(),
        }
    }
}

impl Listing {
    fn pairs(&self) -> Vec<(&'static str, String)> {
        let page =
            if self.page > 0 { self.page.saturating_add(1).to_string() } else { String::new() };
        vec![("q", self.filter.clone()), ("page", page)]
    }

    /// Whether the text holds the filter, in upper or lower case.
    pub(super) fn takes(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.filter.trim().to_lowercase())
    }
}

/// Reads `NAMESPACE/NAME` or `NAME`.
pub(super) fn key(path: &str) -> Key {
    path.split_once('/').map_or(Key::global(path), |(namespace, name)| Key::new(namespace, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_survives_its_address_with_any_name() {
        let odd = || "a&b=c #d/\"<e>".to_owned();
        let key = || Key::new("shop", &odd());
        let listing = || Listing { filter: odd(), page: 2 };
        let pages = [
            Page::Overview { filter: odd() },
            Page::Cluster(odd()),
            Page::Work { cluster: odd(), name: odd() },
            Page::Pod(PodAddress { cluster: odd(), key: key(), container: odd(), previous: true }),
            Page::Applications(listing()),
            Page::Application(key()),
            Page::Delivery { application: key(), cluster: odd() },
            Page::Difference { application: key(), from: 1, to: 2 },
            Page::Matrix(MatrixAddress {
                clusters: listing(),
                applications: odd(),
                group_by: odd(),
                only_unhealthy: true,
            }),
            Page::Propagation(listing()),
            Page::Propagated { kind: odd(), key: Key::global("wide") },
            Page::Placements(listing()),
            Page::Placement(key()),
            Page::AddOn(odd()),
        ];
        for page in pages.into_iter().chain(Page::menu()) {
            assert_eq!(Page::parse(page.href().trim_start_matches('?')), page);
        }
    }
}
