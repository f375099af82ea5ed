use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::Secret};
use kube::Client;
use serde_json::{Value, json};
use towline_api::{
    addon::{self, SIGNING_FAILED},
    addon_template::SigningCa,
    names::{ADDON_NAME_LABEL, CLUSTER_NAME_LABEL},
};
use towline_control::{
    Because, Cache, Controller, Failure, Indexed, Key, Next, ObjectRef, Objects, Outcome, Scope,
    Step, Watches,
};
use towline_pki::Authority;

use super::plan::{self, OpenRequest, Verdict};
use crate::{
    NAMESPACE,
    addon::{account, caches::Caches},
    registration::holder::Holder,
    stored_addon::AddOn,
};

const LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const APPROVAL_REASON: &str = "AutoApprovedByHubCSRApprovingController";

pub(in crate::addon) struct CertificateController<'a> {
    caches: &'a Caches<'a>,
    /// It acts as the add-on manager's account.
    manager: &'a Client,
    /// By their add-on. Only the open ones are kept.
    requests: Arc<Indexed<Key, Option<Box<OpenRequest>>>>,
}

impl Controller for CertificateController<'_> {
    /// A ManagedClusterAddOn.
    type Key = Key;
    const NAME: &'static str = "add-on certificates";

    fn watches(&self) -> Watches<Key> {
        let Caches { fleet, definitions, addons, live, revisions, .. } = self.caches;
        let requests = self.requests.clone();

        Watches::new()
            .map(&self.requests.cache, |_, request| request.as_ref().map(|it| it.addon.clone()))
            .map(&addons.cache, move |key, addon| {
                (requests.has(key) || addon.condition(SIGNING_FAILED).is_some())
                    .then(|| key.clone())
            })
            .reads(fleet.holders())
            .reads(definitions)
            .reads(&live.templates)
            .reads(&live.deployments)
            .reads(&revisions.index.cache)
            .reads(fleet.clusters())
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let fleet = self.caches.fleet;
        let addon = fleet.addons().get(key).filter(|addon| self.caches.runs_template(addon));
        let cluster = fleet.clusters().get(&Key::global(&key.namespace));
        let Some(addon) = addon.filter(|_| cluster.is_some_and(|it| it.spec.hub_accepts_client))
        else {
            return Ok(Next::Idle);
        };
        let configs = self.caches.configs_of(&addon);
        let Some(template) = configs.as_ref().and_then(|configs| configs.template.template())
        else {
            return Ok(Next::Idle);
        };
        let holder = fleet.holders().get(&Holder::key(&key.namespace)).unwrap_or_default();
        let is_exact = configs.as_ref().is_some_and(|configs| configs.is_exact);
        let mut signed = None;
        for (name, request) in self.requests.of(key) {
            let Some(request) = request.as_deref() else { continue };
            match plan::verdict(request, &template.registration, holder.sole_user()) {
                // A template that only stands in for the cluster's own is no ground for a denial.
                Verdict::Deny(why) if !request.is_approved && is_exact => {
                    self.answer(&name, request, ["Denied", "NotTheAddOnsRequest", why]).await?;
                }
                Verdict::Approve(None) => self.approve(&name, request).await?,
                // A signer whose authority is missing holds back no other.
                Verdict::Approve(Some(authority)) => {
                    let outcome = self.sign(&name, request, authority).await;
                    signed = Some(signed.unwrap_or(Ok(())).and(outcome));
                }
                Verdict::Deny(_) | Verdict::Ignore => {}
            }
        }
        if let Some(signed) = signed {
            self.note_signing(key, signed.as_ref().err()).await?;
            signed.because("SigningFailed")?;
        } else if addon.condition(SIGNING_FAILED).is_some() {
            self.note_signing(key, None).await?;
        }
        Ok(Next::Idle)
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.caches.fleet.addons().object_ref(key))
    }
}

impl<'a> CertificateController<'a> {
    pub(in crate::addon) fn new(caches: &'a Caches<'a>, manager: &'a Client) -> Self {
        let scope = Scope::labels(format!("{CLUSTER_NAME_LABEL},{ADDON_NAME_LABEL}"));
        let objects = Objects::of::<CertificateSigningRequest>(manager);
        let cache = Cache::start(objects, scope, |request| Some(OpenRequest::read(request)));
        let requests =
            Indexed::under_each(cache, |_, open| open.iter().map(|it| it.addon.clone()).collect());
        Self { caches, manager, requests: requests.into() }
    }

    async fn approve(&self, name: &Key, request: &OpenRequest) -> Result<(), Failure> {
        let message =
            "The cluster's agent asks for the certificate that the add-on's template gives.";
        self.answer(name, request, ["Approved", APPROVAL_REASON, message]).await
    }

    async fn answer(
        &self,
        name: &Key,
        request: &OpenRequest,
        [type_, reason, message]: [&str; 3],
    ) -> Result<(), Failure> {
        let condition =
            json!({ "type": type_, "status": "True", "reason": reason, "message": message });
        self.write(name, request, "approval", json!({ "conditions": [condition] })).await
    }

    async fn sign(
        &self,
        name: &Key,
        request: &OpenRequest,
        authority: &SigningCa,
    ) -> Result<(), Failure> {
        let authority = self.read_authority(authority).await?;
        let certificate = authority.sign(
            &request.pem,
            &addon::dns_name(&request.addon.name),
            Timestamp::now(),
            LIFETIME,
        );
        let certificate = certificate.map_err(|error| Failure::new("sign a certificate", error))?;
        if !request.is_approved {
            self.approve(name, request).await?;
        }
        self.write(
            name,
            request,
            "status",
            json!({ "certificate": BASE64_STANDARD.encode(certificate) }),
        )
        .await
    }

    async fn read_authority(
        &self,
        SigningCa { namespace, name }: &SigningCa,
    ) -> Result<Authority, Failure> {
        let key = Key::new(if namespace.is_empty() { NAMESPACE } else { namespace }, name);
        let step = format!("use the authority in Secret {key}");
        let secret = match Objects::of::<Secret>(self.manager).get_as::<Secret>(&key).await {
            Err(error) if error.code() == Some(403) => {
                let advice =
                    format!("let ServiceAccount {NAMESPACE}/{} get that Secret", account::NAME);
                return Err(Failure::new(&step, advice));
            }
            found => found.step(&step)?.ok_or_else(|| Failure::new(&step, "it does not exist"))?,
        };
        let data = secret.data.unwrap_or_default();
        let file = |name: &str| data.get(name).map_or(&[][..], |bytes| &bytes.0);
        let authority = Authority::load(file("tls.crt"), file("tls.key"))
            .map_err(|error| Failure::new(&step, error))?;
        if authority.not_after() <= Timestamp::now() {
            return Err(Failure::new(&step, "its certificate has expired"));
        }
        Ok(authority)
    }

    async fn write(
        &self,
        name: &Key,
        request: &OpenRequest,
        subresource: &str,
        status: Value,
    ) -> Result<(), Failure> {
        let cache = &self.requests.cache;
        let patch = json!({ "metadata": { "uid": request.uid }, "status": status });
        let written = cache.objects().merge_subresource(name, subresource, &patch).await;
        cache.absorb(written.step(format_args!("answer certificate request {name}"))?);
        Ok(())
    }

    async fn note_signing(&self, key: &Key, failure: Option<&Failure>) -> Result<(), Failure> {
        let addons: &Cache<AddOn> = self.caches.fleet.addons();
        let Some(addon) = addons.get(key) else { return Ok(()) };
        let mut status = addon.status_or_default();
        let message = failure.map(|failure| format!("The hub {failure}"));
        status.conditions.flag(SIGNING_FAILED, "SigningFailed", message, Timestamp::now());
        addon.write_status(addons, &status).await.map(drop)
    }
}
