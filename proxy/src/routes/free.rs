//! The routes that cost a tenant nothing, and so have a rate limit of their own: counting a prompt, and the account.

use std::collections::HashMap;

use parking_lot::Mutex;
use pingora_core::protocols::http::ServerSession;
use saltgate_core::{
    catalog::Scope,
    ids::TenantId,
    inquiry::{self, Inquiry, Topic},
    time::{Minute, UnixMs},
};
use serde_json::json;

use super::{Handler, body, reply::Reply};
use crate::{admission::Caller, refusal::Refusal, request::Request};

const MAX_INQUIRY_BYTES: usize = 4 << 10;
/// A change is written for good, and sent to every proxy.
const CHANGE_REQUESTS: u32 = 10;

#[derive(Clone, Copy)]
enum Kind {
    Count,
    Account,
    /// Apart, so that a key which has leaked cannot use up the requests with which it would be revoked.
    Management,
}

/// What each tenant has used of this minute, on this proxy.
pub struct Allowances {
    pub rpm: u32,
    used: Mutex<(Minute, HashMap<TenantId, [u32; 3]>)>,
}

impl Allowances {
    pub fn new(rpm: u32) -> Self {
        Self { rpm, used: Mutex::default() }
    }

    fn take(&self, tenant: &TenantId, kind: Kind, requests: u32, now: UnixMs) -> Result<(), Refusal> {
        let (minute, tenants) = &mut *self.used.lock();
        if now.minute() > *minute {
            (*minute, *tenants) = (now.minute(), HashMap::new());
        }
        let used = &mut tenants.entry(tenant.clone()).or_default()[kind as usize];
        if *used >= self.rpm {
            return Err(Refusal::TooOften { reset_ms: minute.ms_left(now) });
        }
        *used += requests;
        Ok(())
    }
}

impl Handler {
    pub(super) async fn count_tokens(
        &self,
        session: &mut ServerSession,
        caller: &Caller,
    ) -> Result<Reply, Refusal> {
        let services = &*self.services;
        services.allowances.take(caller.tenant(), Kind::Count, 1, services.gate.now())?;
        let _place = self.occupancy.arrive(caller.tenant())?;
        let (request, _upload) = self.receive(session, caller, Request::parse_count).await?;
        let tokens = services.gate.count(caller, request).await?;
        Ok(self.found(json!({"input_tokens": tokens}).to_string()))
    }

    pub(super) async fn inquire(
        &self,
        session: &mut ServerSession,
        caller: &Caller,
        topic: Topic,
    ) -> Result<Reply, Refusal> {
        let services = &*self.services;
        let requests = if topic.is_change() { CHANGE_REQUESTS } else { 1 };
        let kind = if caller.may(Scope::Management) { Kind::Management } else { Kind::Account };
        services.allowances.take(caller.tenant(), kind, requests, services.gate.now())?;
        let (_place, mut upload) =
            (self.occupancy.arrive(caller.tenant())?, services.uploads.begin(caller.tenant()));
        let body = body::read(session, &mut upload, MAX_INQUIRY_BYTES, services.body_timeout).await?;
        let inquiry = Inquiry {
            key: caller.key().clone(),
            topic,
            query: session.req_header().uri.query().unwrap_or_default().to_owned(),
            body: crate::request::text(&body)?.to_owned(),
        };
        match services.gate.inquire(inquiry).await {
            inquiry::Reply::Found { status, json } => Ok(Reply { status, ..self.found(json) }),
            inquiry::Reply::Invalid(message) => Err(Refusal::Invalid { param: None, message }),
            inquiry::Reply::Missing(message) => Err(Refusal::NotFound(message)),
            inquiry::Reply::Forbidden(message) => Err(Refusal::Forbidden(message)),
            inquiry::Reply::KeyGone => Err(Refusal::InvalidKey),
            inquiry::Reply::Unavailable => Err(Refusal::ControlUnavailable),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tenant_and_kind_has_its_own_minute() {
        let (allowances, [acme, rival]) =
            (Allowances::new(2), ["acme", "rival"].map(|id| id.parse().unwrap()));
        let take = |tenant, kind, ms| allowances.take(tenant, kind, 1, UnixMs(ms));
        assert_eq!([60_000; 2].map(|ms| take(&acme, Kind::Account, ms)), [Ok(()), Ok(())]);
        assert!(take(&acme, Kind::Account, 100_000) == Err(Refusal::TooOften { reset_ms: 20_000 }));
        assert!(take(&acme, Kind::Count, 100_000).and(take(&rival, Kind::Account, 100_000)).is_ok());
        assert!(take(&acme, Kind::Account, 120_000).is_ok());
    }
}
