//! What an application is for each cluster: its values, its overrides and its Secrets.

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    application::{
        APPLICATIONS_CLAIM, APPLICATIONS_VERSION, Application, Override,
        SECRETS_IN_WORKS_ANNOTATION,
    },
    cluster::{JOINED, ManagedCluster},
    overrides::{ALL_IMAGES_ANNOTATION, OverridePolicy, OverrideRule, OverrideSpec},
    propagation::Affinity,
};
use towline_application::{
    limits::MAX_OVERRIDE_BYTES,
    needs::{self, Needs},
    values::{self, SubstitutionError, Uses},
};
use towline_control::{Key, json};
use towline_schedule::propagation::{self, Member};

use crate::rollout::blocked::Blocked;

pub(in crate::rollout) type InputsByCluster = HashMap<String, Result<Inputs, Unmet>>;

pub(in crate::rollout) struct Inputs {
    /// It lacks any manifests that the template holds itself.
    pub(in crate::rollout) application: Application,
    pub(in crate::rollout) agent: Agent,
    pub(in crate::rollout) digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(in crate::rollout) enum Agent {
    /// It expands an application itself.
    Current,
    EarlierTowline,
    Other,
}

/// Why a cluster cannot be given the application. Its objects stay as they are.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(in crate::rollout) enum Unmet {
    #[error("it has not joined.")]
    NotJoined,
    #[error("{0}.")]
    Value(#[from] SubstitutionError),
    #[error("Secret {0} does not exist on the hub.")]
    SecretMissing(Key),
    #[error(
        "its agent cannot fetch Secrets from the hub. Upgrade it, or let this cluster's works hold their data with the annotation {SECRETS_IN_WORKS_ANNOTATION}=true on its ManagedCluster."
    )]
    NeedsSecretsInWorks,
    #[error("the override rules for it are over the limit of {} KiB.", MAX_OVERRIDE_BYTES >> 10)]
    OverridesTooLarge,
}

/// All that is the same for every cluster.
pub(super) struct Recipe {
    namespace: String,
    bundle: String,
    substitutes: bool,
    needs: Arc<Needs>,
    policies: Vec<Policy>,
}

struct Policy {
    /// It has no rules.
    outline: Override,
    outline_bytes: usize,
    rules: Vec<Rule>,
}

struct Rule {
    clusters: Affinity,
    /// It names no clusters.
    changes: OverrideRule,
    uses: Uses,
    bytes: usize,
}

impl Recipe {
    pub(super) fn new(
        namespace: &str,
        bundle: &str,
        substitutes: bool,
        needs: Arc<Needs>,
        policies: &[Arc<OverridePolicy>],
    ) -> Result<Self, Blocked> {
        let policies =
            policies.iter().map(|policy| Policy::read(policy)).collect::<Result<_, _>>()?;
        Ok(Self {
            namespace: namespace.into(),
            bundle: bundle.into(),
            substitutes,
            needs,
            policies,
        })
    }

    /// `secret_version` gives that of a Secret in the rollout's namespace, if it exists.
    pub(super) fn inputs(
        &self,
        cluster: &ManagedCluster,
        secret_version: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Inputs, Unmet> {
        let agent = Agent::of(cluster).ok_or(Unmet::NotJoined)?;
        let mut application = Application::default();
        application.namespace.clone_from(&self.namespace);
        application.bundle.clone_from(&self.bundle);
        let mut uses = self.needs.values.clone();
        application.overrides = self.overrides_for(cluster, &mut uses)?;
        if self.substitutes {
            application.values = Some(values::of_cluster(cluster, &uses)?);
        }

        let name = cluster.name_any();
        application.secrets =
            self.needs.secrets.iter().map(|source| needs::secret_name(source, &name)).collect();
        if !application.secrets.is_empty() {
            if agent != Agent::Current && !allows_secrets_in_works(cluster) {
                return Err(Unmet::NeedsSecretsInWorks);
            }
            let version = |name: &String| {
                secret_version(name)
                    .ok_or_else(|| Unmet::SecretMissing(Key::new(&self.namespace, name)))
            };
            let versions: Vec<_> =
                application.secrets.iter().map(version).collect::<Result<_, _>>()?;
            application.secrets_version = short_digest(&json!([application.secrets, versions]));
        }
        Ok(Inputs { digest: short_digest(&json!([application, agent])), application, agent })
    }

    fn overrides_for(
        &self,
        cluster: &ManagedCluster,
        uses: &mut Uses,
    ) -> Result<Vec<Override>, Unmet> {
        if self.policies.is_empty() {
            return Ok(Vec::new());
        }
        let member = Member::of(cluster);
        let mut overrides = Vec::new();
        let mut bytes = 0;
        for policy in &self.policies {
            let rules: Vec<_> =
                policy.rules.iter().filter(|rule| member.matches(&rule.clusters)).collect();
            if rules.is_empty() {
                continue;
            }
            bytes += policy.outline_bytes + rules.iter().map(|rule| rule.bytes).sum::<usize>();
            if bytes > MAX_OVERRIDE_BYTES {
                return Err(Unmet::OverridesTooLarge);
            }
            let mut own = policy.outline.clone();
            for rule in rules {
                own.spec.override_rules.push(rule.changes.clone());
                for (key, is_needed) in &rule.uses {
                    *uses.entry(key.clone()).or_default() |= is_needed;
                }
            }
            overrides.push(own);
        }
        Ok(overrides)
    }

    /// Whether a change of a cluster can change its inputs. Most changes are of its free capacity.
    pub(super) fn is_affected(&self, old: &ManagedCluster, new: &ManagedCluster) -> bool {
        let rules = || self.policies.iter().flat_map(|policy| &policy.rules);
        let mut keys = self.needs.values.keys().chain(rules().flat_map(|rule| rule.uses.keys()));
        Agent::of(old) != Agent::of(new)
            || allows_secrets_in_works(old) != allows_secrets_in_works(new)
            || keys.any(|key| values::look_up(old, key) != values::look_up(new, key))
            || (!self.policies.is_empty()
                && Member::of(old).without_room() != Member::of(new).without_room())
    }
}

impl Policy {
    fn read(policy: &OverridePolicy) -> Result<Self, Blocked> {
        let mut rules = Vec::new();
        for (clusters, overriders) in policy.spec.rules() {
            propagation::check_affinity(clusters)
                .map_err(|why| Blocked::InvalidOverride(policy.name_any(), why))?;
            let mut uses = Uses::new();
            let mut as_json = json!(overriders);
            let bytes = as_json.to_string().len();
            let mut texts = Vec::new();
            values::collect_texts(&mut as_json, &mut texts);
            for text in texts {
                values::note_uses(text, &mut uses);
            }
            let changes = OverrideRule {
                target_cluster: Affinity::default(),
                overriders: overriders.clone(),
            };
            rules.push(Rule { clusters: clusters.clone(), changes, uses, bytes });
        }
        let outline = Override {
            name: policy.name_any(),
            spec: OverrideSpec {
                resource_selectors: policy.spec.resource_selectors.clone(),
                ..OverrideSpec::default()
            },
            all_images: policy
                .annotations()
                .get(ALL_IMAGES_ANNOTATION)
                .is_some_and(|value| value == "true"),
        };
        Ok(Self { outline_bytes: json!(outline).to_string().len(), outline, rules })
    }
}

impl Agent {
    /// An agent states its claims in the same write in which it says that it has joined.
    fn of(cluster: &ManagedCluster) -> Option<Self> {
        if cluster.claim(APPLICATIONS_CLAIM) == Some(APPLICATIONS_VERSION) {
            return Some(Self::Current);
        }
        let has_joined = cluster.status.as_ref()?.conditions.is_true(JOINED);
        has_joined
            .then(|| if cluster.agent().is_some() { Self::EarlierTowline } else { Self::Other })
    }
}

fn allows_secrets_in_works(cluster: &ManagedCluster) -> bool {
    cluster.annotations().get(SECRETS_IN_WORKS_ANNOTATION).is_some_and(|value| value == "true")
}

/// It only has to differ from the one before it.
pub(super) fn short_digest(value: &serde_json::Value) -> String {
    json::digest(value).chars().take(16).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    fn recipe() -> Recipe {
        let needs = Needs {
            values: [("labels.zone".into(), true)].into(),
            secrets: ["db-${cluster.name}".into()].into(),
            has_lifecycle: false,
        };
        let overriders = json!({ "labelsOverrider": [{ "operator": "add", "value": { "a": "${cluster.labels.size}" } }] });
        let rule = json!({ "targetCluster": { "labelSelector": { "matchLabels": { "zone": "eu" } } }, "overriders": overriders });
        let policy = from_value(
            json!({ "metadata": { "name": "eu" }, "spec": { "overrideRules": [rule] } }),
        )
        .unwrap();
        Recipe::new("shop", "web-0", true, Arc::new(needs), &[Arc::new(policy)]).unwrap()
    }

    fn cluster(name: &str, labels: Value, claim: &str) -> ManagedCluster {
        let joined = json!({ "type": JOINED, "status": "True", "reason": "", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z" });
        let status =
            json!({ "conditions": [joined], "clusterClaims": [{ "name": claim, "value": "1" }] });
        from_value(
            json!({ "metadata": { "name": name, "labels": labels }, "spec": {}, "status": status }),
        )
        .unwrap()
    }

    #[test]
    fn a_cluster_needs_only_what_reaches_it() {
        let secret_version = |name: &str| (name == "db-a").then(String::new);
        for (name, labels, claim, expected) in [
            (
                "a",
                json!({ "zone": "us", "other": "x" }),
                APPLICATIONS_CLAIM,
                "1 value(s), 0 override(s)",
            ),
            (
                "a",
                json!({ "zone": "eu", "size": "s" }),
                APPLICATIONS_CLAIM,
                "2 value(s), 1 override(s)",
            ),
            ("a", json!({ "zone": "eu" }), APPLICATIONS_CLAIM, "the cluster has no label size"),
            ("a", json!({}), APPLICATIONS_CLAIM, "the cluster has no label zone"),
            ("b", json!({ "zone": "us" }), APPLICATIONS_CLAIM, "Secret shop/db-b does not exist"),
            ("a", json!({ "zone": "us" }), "other", "its agent cannot fetch Secrets"),
        ] {
            let words = match recipe().inputs(&cluster(name, labels, claim), &secret_version) {
                Ok(Inputs { application, .. }) => {
                    format!(
                        "{} value(s), {} override(s)",
                        application.values.unwrap().len(),
                        application.overrides.len()
                    )
                }
                Err(unmet) => unmet.to_string(),
            };
            assert!(words.starts_with(expected), "{words}");
        }
        assert!(matches!(
            recipe().inputs(&ManagedCluster::default(), &secret_version),
            Err(Unmet::NotJoined)
        ));
    }

    #[test]
    fn a_claim_that_nothing_uses_affects_no_cluster() {
        let with = |zone, claim| cluster("a", json!({ "zone": zone }), claim);
        assert!(!recipe().is_affected(&with("us", "x"), &with("us", "y")));
        assert!(recipe().is_affected(&with("us", "x"), &with("eu", "x")));
        assert!(recipe().is_affected(&with("us", "x"), &with("us", APPLICATIONS_CLAIM)));
    }
}
