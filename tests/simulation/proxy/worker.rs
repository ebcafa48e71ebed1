//! A proxy's requests, from admission through generation to their end.

use std::{collections::BTreeMap, mem, sync::Arc};

use saltgate_core::{
    admit::Needs,
    catalog::{Account, Endpoint},
    usage::{Outcome, Progress},
};
use saltgate_proxy::ledger::{Answer, Applicant, Mode, Prompt, Ticket, Wallet};
use tokio::sync::oneshot;

use super::{Process, ProxyEvent};
use crate::{
    database::{key_id, tenant_id},
    truth::{Admission, Fate, request_id},
    world::{Event, World},
};

#[derive(Default)]
pub struct Worker {
    wallets: BTreeMap<Account, Arc<Wallet>>,
    asking: Vec<(usize, oneshot::Receiver<Answer>)>,
    tickets: BTreeMap<usize, Ticket>,
}

impl Worker {
    pub fn is_idle(&self) -> bool {
        self.asking.is_empty() && self.tickets.is_empty()
    }
}

struct Text(u64);

impl Prompt for Text {
    fn count(&self) -> Option<u64> {
        Some(self.0)
    }
}

impl World {
    /// Returns whether the request waits for the ledger.
    pub(super) fn apply_for(&mut self, host: usize, process: &mut Process, index: usize) -> bool {
        let (now_ms, desk) = (process.clock.read(self.now), process.ledger.desk().clone());
        if matches!(process.ledger.mode(now_ms), Mode::Starting | Mode::Expired) || process.stop_by.is_some()
        {
            self.refuse(index, Fate::Unavailable);
            return false;
        }
        let surplus = self.pick(0..400);
        let request = &self.truth.requests[index];
        let (needs, key) = (request.needs, key_id(request.tenant, request.limited_key));
        let account =
            Account { tenant: tenant_id(request.tenant), key: request.limited_key.then(|| key.clone()) };
        let limits = process.ledger.spool().limits(&account.tenant);
        let wallet =
            process.worker.wallets.entry(account).or_insert_with_key(|a| Arc::new(Wallet::new(a.clone())));
        let applicant = Box::new(Applicant {
            request_id: request_id(index),
            wallet: wallet.clone(),
            key,
            model: "model".into(),
            tier: "shared".into(),
            endpoint: Endpoint::Chat,
            streamed: true,
            image_tokens: 0,
            needs: Needs { prompt_tokens: needs.prompt_tokens + surplus, ..needs },
        });
        let spent =
            desk.spend(applicant, Some(Arc::new(Text(needs.prompt_tokens))), now_ms).or_else(|mut again| {
                again.needs = needs;
                desk.spend(again, None, now_ms)
            });
        match (spent, wallet.cached_refusal(&needs, desk.control_time(now_ms))) {
            (Ok(ticket), _) => {
                let behind_ms = self.time().since(ticket.admitted_at());
                assert!(behind_ms < 25, "a grant was spent by a clock that is {behind_ms} ms behind");
                self.admit(host, process, index, ticket, "admitted on a grant");
            }
            (Err(_), Some(denial)) => {
                self.reached.insert("cached refusal");
                self.refuse(index, Fate::Denied(denial));
            }
            (Err(applicant), None) => {
                process.worker.asking.push((index, desk.ask(applicant, limits)));
                return true;
            }
        }
        false
    }

    pub(super) fn collect_answers(&mut self, host: usize, process: &mut Process) {
        for (index, mut pending) in mem::take(&mut process.worker.asking) {
            match pending.try_recv() {
                Err(_) => process.worker.asking.push((index, pending)),
                Ok(Answer::Admitted(ticket)) => {
                    let how = if ticket.is_degraded() { "admitted alone" } else { "admitted by control" };
                    self.admit(host, process, index, ticket, how);
                }
                Ok(Answer::Denied(denial)) => self.refuse(index, Fate::Denied(denial)),
                Ok(Answer::Unconfirmed) => self.refuse(index, Fate::Unconfirmed),
                Ok(Answer::Unavailable) => self.refuse(index, Fate::Unavailable),
            }
        }
    }

    fn refuse(&mut self, index: usize, fate: Fate) {
        self.reached.insert(match fate {
            Fate::Denied(denial) => denial.code(),
            Fate::Unconfirmed => "unconfirmed",
            _ => "unavailable",
        });
        self.truth.decide(index, fate, self.now);
    }

    fn admit(&mut self, host: usize, process: &mut Process, index: usize, ticket: Ticket, how: &'static str) {
        let needs = self.truth.requests[index].needs;
        self.reached.insert(how);
        self.reached
            .extend((needs.explicit && ticket.max_tokens() < needs.output_tokens).then_some("clamped"));
        self.truth.decide(index, Fate::Admitted(Admission::new(&process.member, &ticket)), self.now);
        if ticket.is_degraded() {
            let spooled = process.ledger.spool().records();
            self.truth.check_grace(index, self.grace, self.degraded_limit_ms, &spooled, &self.database);
        } else {
            self.truth.check_limits(index);
        }
        process.worker.tickets.insert(index, ticket);
        let life = self.hosts[host].life;
        self.within(5..300, Event::Proxy(host, life, ProxyEvent::Generate(index)));
    }

    pub(super) fn generate(&mut self, host: usize, process: &mut Process, index: usize) {
        let Some(ticket) = process.worker.tickets.get_mut(&index).filter(|_| !self.engines_stalled) else {
            return;
        };
        let (now_ms, luck, more) = (process.clock.read(self.now), self.pick(0..40), self.pick(1..60) as u32);
        let request = &mut self.truth.requests[index];
        let (prompt, most) = (request.needs.prompt_tokens as u32, request.needs.fanout * ticket.max_tokens());
        let outcome = match luck {
            0..2 => Outcome::ClientLeft,
            2 => Outcome::EngineFailed,
            _ => {
                let admission = request.admission_mut();
                let completion = (admission.generated_by(self.now).unwrap_or(0) + more).min(most);
                admission.generated.push((self.now, completion));
                ticket
                    .observe(Progress { prompt, prompt_complete: true, cached: Some(0), completion }, || {
                        now_ms
                    });
                if completion < most && luck > 8 {
                    let life = self.hosts[host].life;
                    return self.within(20..700, Event::Proxy(host, life, ProxyEvent::Generate(index)));
                }
                Outcome::Completed
            }
        };
        request.admission_mut().end = Some((self.now, outcome));
        process.worker.tickets.remove(&index).unwrap().finish(outcome, now_ms);
    }

    /// Ends every request, as a proxy does before it stops.
    pub(super) fn interrupt(&mut self, process: &mut Process) {
        process.worker.asking.clear();
        for (index, ticket) in mem::take(&mut process.worker.tickets) {
            self.truth.requests[index].admission_mut().end = Some((self.now, Outcome::Interrupted));
            ticket.finish(Outcome::Interrupted, process.clock.read(self.now));
        }
    }
}
