//! Writes what an add-on may do on the hub, and the account of one that gets tokens.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        core::v1::ServiceAccount,
        rbac::v1::{Role, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    addon::{self, CLUSTER_LABEL},
    names::ADDON_NAME_LABEL,
};
use towline_control::{
    Cache, Failure, Indexed, Key, Objects, Scope, Step, Watches, json,
    rbac::{self, named, rule},
};

use crate::{
    addon::{account, template::registration::TEMPLATE_LABEL},
    rbac_applier::{RbacApplier, RbacSummary},
};

const NAME_LABEL: &str = "addon.open-cluster-management.io/name";
const TOKEN_LABEL: &str = "addon.open-cluster-management.io/token-infrastructure";

pub(super) struct Rights<'a> {
    bindings: RbacApplier<'a, RoleBinding>,
    /// By their add-on. Those that OCM made do not say whose they are, and are under none.
    binding_index: Indexed<Key, RbacSummary>,
    token_roles: RbacApplier<'a, Role>,
    token_bindings: RbacApplier<'a, RoleBinding>,
    accounts: Cache<TokenAccount>,
}

#[derive(PartialEq)]
struct TokenAccount {
    addon: String,
    uid: String,
}

fn addon_of_binding(binding: &RbacSummary) -> Option<Key> {
    Some(Key::new(binding.label(CLUSTER_LABEL)?, binding.label(ADDON_NAME_LABEL)?))
}

pub(super) fn account_key(addon: &Key) -> Key {
    Key::new(&addon.namespace, &addon::token_account(&addon.name))
}

fn token_role_key(addon: &Key) -> Key {
    Key::new(&addon.namespace, &format!("{}-token-role", addon.name))
}

impl<'a> Rights<'a> {
    /// `client` acts as the add-on manager's account.
    pub(super) fn new(client: &Client, labels: &'a BTreeMap<String, String>) -> Self {
        let bindings = RbacApplier::new(client, TEMPLATE_LABEL, labels);
        let read = |account: Value| {
            let addon = json::label(&account, NAME_LABEL).unwrap_or_default().into();
            Some(TokenAccount { addon, uid: json::metadata(&account, "uid").into() })
        };
        Self {
            binding_index: Indexed::under_each(bindings.cache.clone(), |_, it| {
                Vec::from_iter(addon_of_binding(it))
            }),
            bindings,
            token_roles: RbacApplier::new(client, TOKEN_LABEL, labels),
            token_bindings: RbacApplier::new(client, TOKEN_LABEL, labels),
            accounts: Cache::start(
                Objects::of::<ServiceAccount>(client),
                Scope::labels(TOKEN_LABEL),
                read,
            ),
        }
    }

    pub(super) fn add_watches(&self, watches: Watches<Key>) -> Watches<Key> {
        let of_token =
            |key: &Key, it: &RbacSummary| Some(Key::new(&key.namespace, it.label(NAME_LABEL)?));
        watches
            .map(&self.bindings.cache, |_, binding| addon_of_binding(binding))
            .map(&self.token_roles.cache, of_token)
            .map(&self.token_bindings.cache, of_token)
            .map(&self.accounts, |key, account| [Key::new(&key.namespace, &account.addon)])
    }

    /// Leaves the add-on with exactly these bindings. One that fails holds back no other.
    pub(super) async fn bind(
        &self,
        addon: &Key,
        owner: Option<&OwnerReference>,
        bindings: Vec<RoleBinding>,
    ) -> Result<(), Failure> {
        let wanted: Vec<_> = bindings.iter().map(Key::of).collect();
        let mut outcome = Ok(());
        for mut binding in bindings {
            if binding.namespace().as_ref() == Some(&addon.namespace) {
                binding.metadata.owner_references = Some(owner.into_iter().cloned().collect());
            }
            let role = binding.role_ref.name.clone();
            outcome = outcome
                .and(self.bindings.apply(binding).await.map_err(|it| with_advice(it, &role)));
        }
        // The running pods keep their old rights until the new ones are all there.
        outcome?;
        for (key, _) in self.binding_index.of(addon) {
            if !wanted.contains(&key) {
                self.bindings.delete(&key).await?;
            }
        }
        Ok(())
    }

    /// Lets the `agents` get tokens of the add-on's account, and returns that account's UID.
    pub(super) async fn offer_tokens(
        &self,
        addon: &Key,
        owner: Option<&OwnerReference>,
        agents: Vec<Subject>,
    ) -> Result<String, Failure> {
        let metadata = |key: &Key| ObjectMeta {
            labels: Some(
                [(NAME_LABEL.into(), addon.name.clone()), (TOKEN_LABEL.into(), "true".into())]
                    .into(),
            ),
            owner_references: Some(owner.into_iter().cloned().collect()),
            ..key.metadata()
        };
        let account = account_key(addon);
        let role = token_role_key(addon);
        let tokens = named(rule("", "serviceaccounts/token", &["create"]), &[&account.name]);
        self.token_roles
            .apply(Role { metadata: metadata(&role), rules: Some(vec![tokens]) })
            .await?;
        let role_ref = RoleRef { kind: "Role".into(), ..rbac::cluster_role_ref(&role.name) };
        let binding = RoleBinding { metadata: metadata(&role), role_ref, subjects: Some(agents) };
        self.token_bindings.apply(binding).await?;

        if let Some(stored) = self.accounts.get(&account) {
            return Ok(stored.uid.clone());
        }
        let objects = self.accounts.objects();
        let body = json!({ "metadata": metadata(&account) });
        let written = match objects.create(&body).await {
            Err(error) if error.is_conflict() => {
                objects
                    .merge(
                        &account,
                        &json!({ "metadata": { "labels": body["metadata"]["labels"] } }),
                    )
                    .await
            }
            created => created,
        };
        let written = written.step(format_args!("create ServiceAccount {account}"))?;
        let uid = json::metadata(&written, "uid").to_owned();
        self.accounts.absorb(written);
        Ok(uid)
    }

    /// Says whether there was an account.
    pub(super) async fn withdraw_tokens(&self, addon: &Key) -> Result<bool, Failure> {
        self.token_bindings.delete(&token_role_key(addon)).await?;
        self.token_roles.delete(&token_role_key(addon)).await?;
        let key = account_key(addon);
        let Some(account) = self.accounts.get(&key) else { return Ok(false) };
        let deleted = self.accounts.objects().delete(&key, json!({ "uid": account.uid })).await;
        deleted.step(format_args!("delete ServiceAccount {key}"))?;
        Ok(true)
    }
}

/// The server lists every rule that the account lacks, which can fill pages.
fn with_advice(failure: Failure, role: &str) -> Failure {
    let text = failure.cause.to_string();
    let cause = match failure.cause.code() {
        Some(403) if text.contains("not currently held") => {
            "it gives rights that the add-on manager lacks"
        }
        Some(404) if text.contains(&format!("{role:?} not found")) => "its role does not exist",
        _ => return failure,
    };
    Failure::new(&failure.step, format!("{cause}. {}", account::how_to_grant(role)))
}
