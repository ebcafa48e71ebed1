//! The admission order, from a known caller to a request that holds its grants.

use std::sync::Arc;

use saltgate_core::{
    admit::{Denial, Flaw, Needs},
    catalog::Endpoint,
    ids::RequestId,
    money::Prices,
    time::UnixMs,
};

use super::{Caller, Gate, Meter, counting::Uncounted};
use crate::{
    catalog::Served,
    ledger::{Answer, Applicant, Prompt, Ticket},
    refusal::Refusal,
    request::Request,
};

/// A count is free, so it stops at a prompt this many times as long as its model takes.
const COUNTED_CONTEXTS: u32 = 4;
/// About what a screenshot costs. Agents shorten a conversation by its count, so the worst case would mislead them.
const USUAL_IMAGE_TOKENS: u64 = 1_600;

pub struct Admitted {
    pub meter: Meter,
    pub request: Arc<Request>,
    pub served: Arc<Served>,
    pub prices: Prices,
    /// The output limit for each choice.
    pub max_tokens: u32,
    /// Whether that is less than the client asked for, or than the model's default.
    pub lowered: bool,
    /// Whether it took the tokenizer, where an estimate usually does.
    pub counted: bool,
}

impl Gate {
    /// Dropping the future before it is ready costs the tenant nothing.
    pub async fn admit(
        &self,
        caller: &Caller,
        request: Request,
        has_engine: impl Fn(&Arc<Served>) -> bool,
    ) -> Result<Admitted, Refusal> {
        if !caller.may(request.endpoint().scope()) {
            return Err(Refusal::Scope);
        }
        if self.status().spool_full {
            return Err(Refusal::SpoolFull);
        }
        let now_ms = self.0.now_ms();
        let now = self.0.desk.control_time(now_ms);
        let (served, prices) = match self.priced_model(caller, request.model(), now) {
            Ok(found) => found,
            Err(refusal) => return Err(self.refuse(caller, &request, Flaw::Model, refusal).await),
        };
        let (model, limits) = (&served.model, &caller.tenant.limits);
        let (fanout, max_n) = (request.fanout(), model.max_n.min(limits.max_n));
        if fanout > max_n {
            let message =
                format!("This request asks for {fanout} choices (prompts × n), and the limit is {max_n}.");
            return Err(self.refuse(caller, &request, Flaw::Caps, Refusal::invalid("n", message)).await);
        }
        request.check_against(model, &served.tokenizer)?;
        if !has_engine(&served) {
            return Err(Refusal::NoEngine);
        }

        // The ledger knows no request without output, so an embedding is given one free token beyond the context.
        let spare = u32::from(request.endpoint() == Endpoint::Embeddings);
        let wanted =
            if spare > 0 { spare } else { request.max_tokens().unwrap_or(model.default_output_tokens) };
        let estimate = request.estimate(&served.tokenizer);
        let needs = Needs {
            prompt_tokens: estimate.total,
            fanout,
            output_tokens: wanted.min(model.max_output_tokens),
            explicit: request.max_tokens().is_some(),
            prices,
            flaw: None,
        };
        let context = model.context_tokens.min(limits.max_context_tokens) + spare;
        let applicant = applicant(caller, &request, model.name.clone(), needs, now);
        let request = Arc::new(request);
        let prompt = Arc::new(Uncounted { request: request.clone(), served: served.clone(), context });
        let on_estimate = if estimate.longest.saturating_add(needs.output_tokens.into()) <= context.into() {
            self.0.desk.spend(applicant, Some(prompt.clone()), now_ms)
        } else {
            Err(applicant)
        };
        let counted = on_estimate.is_err();
        let ticket = match on_estimate {
            Ok(ticket) => ticket,
            Err(applicant) => self.admit_counted(caller, applicant, prompt).await?,
        };
        let max_tokens = ticket.max_tokens();
        let meter = Meter::new(ticket, caller.credential.revoked.clone(), served.clone(), self.0.origin);
        Ok(Admitted { meter, request, served, prices, max_tokens, lowered: max_tokens < wanted, counted })
    }

    /// What `/v1/messages/count_tokens` answers.
    pub async fn count(&self, caller: &Caller, request: Request) -> Result<u64, Refusal> {
        if !caller.may(request.endpoint().scope()) {
            return Err(Refusal::Scope);
        }
        let (served, _) = self.model(caller, request.model())?;
        request.check_against(&served.model, &served.tokenizer)?;
        let (limit, images) = (served.model.context_tokens, request.images());
        let context = limit.saturating_mul(COUNTED_CONTEXTS);
        match self
            .0
            .counting
            .size(Arc::new(Uncounted { request: request.into(), served, context }))
            .await?
            .total
        {
            prompt_tokens if prompt_tokens >= context.into() => {
                Err(Refusal::ContextLength { prompt_tokens, limit })
            }
            text => Ok(text + images * USUAL_IMAGE_TOKENS),
        }
    }

    /// Near a limit, only the prompt's exact size will do.
    async fn admit_counted(
        &self,
        caller: &Caller,
        mut applicant: Box<Applicant>,
        prompt: Arc<Uncounted>,
    ) -> Result<Ticket, Refusal> {
        let cached = |needs: &Needs| caller.credential.wallet.cached_refusal(needs, self.now());
        // What refuses the smallest request refuses this one, so a flood is never tokenized.
        if let Some(denial) = cached(&Needs::SMALLEST) {
            return Err(Refusal::Limit(denial));
        }
        if prompt.is_huge()
            && let Some(denial) = self.spent_limit(caller, &prompt.request, Flaw::Model).await
        {
            return Err(Refusal::Limit(denial));
        }
        let (size, context) = (self.0.counting.size(prompt.clone()).await?, prompt.context);
        let left = u64::from(context).saturating_sub(size.longest) as u32;
        if left == 0 {
            let refusal = match prompt.request.endpoint() {
                Endpoint::Embeddings => Refusal::InputLength { limit: context - 1 },
                _ => Refusal::ContextLength { prompt_tokens: size.longest, limit: context },
            };
            return Err(self.refuse(caller, &prompt.request, Flaw::Caps, refusal).await);
        }
        // Only the engine can count images, and it knows nothing of a tenant's cap on the context.
        let room = u64::from(prompt.served.model.context_tokens).saturating_sub(size.longest + 1);
        applicant.image_tokens = applicant.image_tokens.min(room);
        applicant.needs.prompt_tokens = size.total + applicant.image_tokens;
        applicant.needs.output_tokens = applicant.needs.output_tokens.min(left);
        let applicant = match self.0.desk.spend(applicant, None, self.0.now_ms()) {
            Ok(ticket) => return Ok(ticket),
            Err(applicant) => applicant,
        };
        if let Some(denial) = cached(&applicant.needs) {
            return Err(Refusal::Limit(denial));
        }
        match self.0.desk.ask(applicant, caller.tenant.limits).await {
            Ok(Answer::Admitted(ticket)) => Ok(ticket),
            Ok(Answer::Denied(denial)) => Err(Refusal::Limit(denial)),
            Ok(Answer::Unconfirmed) => Err(Refusal::LimitUnconfirmed),
            Ok(Answer::Unavailable) => Err(Refusal::ControlUnavailable),
            Err(_) => Err(Refusal::ShuttingDown),
        }
    }

    /// A limit that comes earlier in the order than the request's flaw is named in its place.
    async fn refuse(&self, caller: &Caller, request: &Request, flaw: Flaw, refusal: Refusal) -> Refusal {
        self.spent_limit(caller, request, flaw).await.map_or(refusal, Refusal::Limit)
    }

    /// The first limit that is used up, of those that come before `flaw` in the order. It takes nothing.
    async fn spent_limit(&self, caller: &Caller, request: &Request, flaw: Flaw) -> Option<Denial> {
        let (wallet, needs, now) = (&caller.credential.wallet, Needs::flawed(flaw), self.now());
        if wallet.has_room(now.minute()) {
            return None;
        }
        if let Some(denial) = wallet.cached_refusal(&needs, now) {
            return Some(denial);
        }
        let applicant = applicant(caller, request, Arc::default(), needs, now);
        match self.0.desk.ask(applicant, caller.tenant.limits).await {
            Ok(Answer::Denied(denial)) if denial != Denial::Flawed => Some(denial),
            _ => None,
        }
    }
}

fn applicant(
    caller: &Caller,
    request: &Request,
    model: Arc<str>,
    needs: Needs,
    now: UnixMs,
) -> Box<Applicant> {
    Box::new(Applicant {
        request_id: RequestId::at(now),
        wallet: caller.credential.wallet.clone(),
        key: caller.credential.key.id.clone(),
        model,
        tier: caller.tenant.tier.clone(),
        endpoint: request.endpoint(),
        streamed: request.stream(),
        needs,
        image_tokens: request.image_tokens(),
    })
}
