//! The kinds that `get` lists, which are those of our CRDs.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition,
};
use kube::Client;
use towline_control::Objects;

/// Our own words for some plurals.
const WORDS: [(&str, &str); 5] = [
    ("operations", "fleetoperations"),
    ("clusters", "managedclusters"),
    ("works", "manifestworks"),
    ("rollouts", "manifestworkreplicasets"),
    ("sets", "managedclustersets"),
];

#[derive(Clone)]
pub(crate) struct Kind {
    /// What messages call the kind: our own word for it, or else its plural.
    pub(crate) word: String,
    pub(super) plural: String,
    pub(super) is_namespaced: bool,
    pub(super) columns: Vec<CustomResourceColumnDefinition>,
    group: String,
    version: String,
    singular: String,
    short_names: Vec<String>,
}

impl Kind {
    pub(crate) fn all() -> Vec<Self> {
        let mut all: Vec<_> = towline_api::all_crds().into_iter().filter_map(Self::of).collect();
        // Applications are the rollouts that `apply` has made.
        let rollouts = all.iter().find(|kind| kind.word == "rollouts").cloned();
        all.extend(rollouts.map(|kind| Self {
            word: "apps".into(),
            short_names: vec!["application".into(), "applications".into()],
            ..kind
        }));
        all
    }

    fn of(crd: CustomResourceDefinition) -> Option<Self> {
        let names = crd.spec.names;
        // The last is the newest, which kubectl prefers too.
        let version = crd.spec.versions.into_iter().next_back()?;
        let word = match WORDS.iter().find(|(_, plural)| *plural == names.plural) {
            Some((word, _)) => (*word).to_owned(),
            None => names.plural.clone(),
        };
        Some(Self {
            word,
            is_namespaced: crd.spec.scope == "Namespaced",
            columns: version.additional_printer_columns.unwrap_or_default(),
            group: crd.spec.group,
            version: version.name,
            singular: names.kind.to_lowercase(),
            short_names: names.short_names.unwrap_or_default(),
            plural: names.plural,
        })
    }

    /// Finds a kind by any name that kubectl accepts for it, or by our own word.
    pub(crate) fn named(word: &str) -> anyhow::Result<Self> {
        let all = Self::all();
        let lower = match word.to_lowercase() {
            addons if ["addon", "addons"].contains(&&*addons) => "managedclusteraddons".into(),
            other => other,
        };
        let is_meant = |kind: &&Self| {
            let name = lower.strip_suffix(&format!(".{}", kind.group)).unwrap_or(&lower);
            [&kind.word, &kind.plural, &kind.singular]
                .into_iter()
                .chain(&kind.short_names)
                .any(|known| known == name)
                || kind.word == format!("{name}s")
        };
        all.iter().find(is_meant).cloned().ok_or_else(|| {
            let words: Vec<_> = all.iter().map(|kind| &*kind.word).collect();
            anyhow::anyhow!(
                "{word:?} is none of Towline's kinds; kubectl lists the others. Ours are: {}",
                words.join(", ")
            )
        })
    }

    pub(super) fn objects(&self, client: &Client) -> Objects {
        Objects::new(client, &self.group, &self.version, &self.plural)
    }

    /// An object's name as `kubectl get -o name` prints it.
    pub(super) fn qualified(&self, name: &str) -> String {
        format!("{}.{}/{name}", self.singular, self.group)
    }
}
