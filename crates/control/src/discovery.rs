//! Which kinds a server has.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::Client;
use serde_json::Value;
use towline_api::{
    access,
    names::{is_dns_label, is_dns_subdomain},
};
use towline_connect::RequestError;

use crate::{Kind, Objects, json};

/// A kind, in one version.
#[derive(Clone, Debug)]
pub struct Served {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
    /// It can also be listed and deleted.
    pub can_be_watched: bool,
    short_names: Vec<String>,
    subresources: Vec<String>,
}

impl Served {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.clone()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    pub fn has_subresource(&self, name: &str) -> bool {
        self.subresources.iter().any(|known| known == name)
    }

    pub fn as_kind(&self) -> Kind {
        Kind {
            group: self.group.clone(),
            version: self.version.clone(),
            name: self.kind.clone(),
            plural: self.plural.clone(),
        }
    }

    pub fn objects(&self, client: &Client) -> Objects {
        Objects::new(client, &self.group, &self.version, &self.plural)
    }

    /// A list leaves the type out of its items.
    pub fn typed(&self, mut object: Value) -> Value {
        json::map_at(&mut object, &[]).extend([
            ("apiVersion".into(), self.api_version().into()),
            ("kind".into(), self.kind.as_str().into()),
        ]);
        object
    }
}

/// The kinds of some groups, by group, each in its preferred version first. One group can fail alone.
pub async fn of_groups(
    client: &Client,
    groups: &BTreeSet<&str>,
) -> Result<BTreeMap<String, Result<Vec<Served>, RequestError>>, RequestError> {
    let mut all = BTreeMap::new();
    for (group, version) in
        versions(client).await?.into_iter().filter(|(group, _)| groups.contains(&**group))
    {
        let more = kinds(client, &group, &version).await;
        let known = all.remove(&group).unwrap_or(Ok(Vec::new()));
        all.insert(group, known.and_then(|known| Ok([known, more?].concat())));
    }
    Ok(all)
}

/// As kubectl reads a word: a kind, its plural or a short name, alone or with `.GROUP` or
/// `.VERSION.GROUP`.
pub async fn named(client: &Client, word: &str) -> Result<Option<Served>, RequestError> {
    let word = word.to_lowercase();
    let (name, wanted) =
        word.split_once('.').map_or((&*word, None), |(name, group)| (name, Some(group)));
    let mut all = match wanted {
        None => versions(client).await?,
        Some("") => vec![(String::new(), "v1".to_owned())],
        Some(group) => versions_of(client, group).await?,
    };
    let versioned = wanted.and_then(|rest| rest.split_once('.')).filter(|_| all.is_empty());
    if let Some((version, group)) = versioned
        && is_dns_label(version)
        && (group.is_empty() || is_dns_subdomain(group))
    {
        all.push((group.to_owned(), version.to_owned()));
    }
    let answers =
        futures::future::join_all(all.iter().map(|(group, version)| kinds(client, group, version)))
            .await;
    let is_meant = |served: &&Served| {
        served.kind.eq_ignore_ascii_case(name)
            || served.plural == name
            || served.short_names.iter().any(|short| short == name)
    };
    // One broken aggregated API must not hide the others.
    match answers.iter().flatten().flatten().find(is_meant) {
        Some(found) => Ok(Some(found.clone())),
        None => answers.into_iter().find_map(Result::err).map_or(Ok(None), Err),
    }
}

/// The core group first, and each group's preferred version first. The groups of the access API are
/// left out, since they store nothing and fail while the hub is away.
pub(crate) async fn versions(client: &Client) -> Result<Vec<(String, String)>, RequestError> {
    let mut all = vec![(String::new(), "v1".to_owned())];
    for group in client.list_api_groups().await?.groups {
        if !access::GROUPS.contains(&&*group.name) {
            all.extend(preferred_first(group));
        }
    }
    Ok(all)
}

/// It asks for that group alone, which a search answers from any cluster that has it.
async fn versions_of(client: &Client, group: &str) -> Result<Vec<(String, String)>, RequestError> {
    if !is_dns_subdomain(group) || access::GROUPS.contains(&group) {
        return Ok(Vec::new());
    }
    let request = http::Request::get(format!("/apis/{group}")).body(Vec::new());
    let answer = client.request::<APIGroup>(request.map_err(kube::Error::HttpError)?).await;
    match answer.map_err(RequestError::from) {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        group => Ok(preferred_first(group?)),
    }
}

fn preferred_first(mut group: APIGroup) -> Vec<(String, String)> {
    group.versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
    group.versions.into_iter().map(|version| (group.name.clone(), version.version)).collect()
}

/// The kinds of one version of a group. A version that is not served has none.
pub async fn kinds(
    client: &Client,
    group: &str,
    version: &str,
) -> Result<Vec<Served>, RequestError> {
    let document = match Objects::discover(client, group, version).await {
        Err(error) if error.is_not_found() => return Ok(Vec::new()),
        other => other?,
    };
    let served = |resource: &Value| {
        let plural = resource["name"].as_str().filter(|name| !name.contains('/'))?;
        let subresource = |other: &Value| {
            Some(other["name"].as_str()?.strip_prefix(plural)?.strip_prefix('/')?.to_owned())
        };
        Some(Served {
            plural: plural.to_owned(),
            subresources: json::items(&document["resources"])
                .iter()
                .filter_map(subresource)
                .collect(),
            kind: resource["kind"].as_str()?.to_owned(),
            is_namespaced: resource["namespaced"] == true,
            can_be_watched: ["list", "watch", "delete"]
                .iter()
                .all(|verb| json::items(&resource["verbs"]).contains(&(*verb).into())),
            short_names: json::items(&resource["shortNames"])
                .iter()
                .filter_map(Value::as_str)
                .map(str::to_owned)
                .collect(),
            group: group.to_owned(),
            version: version.to_owned(),
        })
    };
    Ok(json::items(&document["resources"]).iter().filter_map(served).collect())
}
