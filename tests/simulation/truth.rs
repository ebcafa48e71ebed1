//! What really happened to every request, seen from outside the machines, and the promises checked on it.

use std::collections::BTreeMap;

use saltgate_control::grants::Member;
use saltgate_core::{
    admit::{Denial, Needs},
    ids::{ProxyId, RequestId, RunId},
    money::Money,
    time::{Minute, Month},
    usage::{Outcome, Record},
};
use saltgate_proxy::ledger::Ticket;
use uuid::Uuid;

use super::database::{Database, Terms};

/// What a proxy's death may cost.
const FINISHED_LOSS_MS: u64 = 100;
const OPEN_LOSS_MS: u64 = 1_000;

pub fn request_id(index: usize) -> RequestId {
    RequestId(Uuid::from_u128(index as u128))
}

#[derive(Debug)]
pub struct Admission {
    proxy: ProxyId,
    run: RunId,
    pub minute: Minute,
    pub month: Month,
    pub max_tokens: u32,
    degraded: bool,
    /// When, and the output tokens so far.
    pub generated: Vec<(u64, u32)>,
    pub end: Option<(u64, Outcome)>,
    /// When its proxy last ran.
    died_at: Option<u64>,
    disk_lost: bool,
    /// Its lease lapsed first, which gave its slot and money to others.
    given_up: bool,
    /// Its proxy and the leader that granted it were both lost before it settled.
    forgotten: bool,
}

impl Admission {
    pub fn new(member: &Member, ticket: &Ticket) -> Self {
        Self {
            proxy: member.proxy,
            run: member.run,
            minute: ticket.admitted_at().minute(),
            month: ticket.admitted_at().month(),
            max_tokens: ticket.max_tokens(),
            degraded: ticket.is_degraded(),
            generated: Vec::new(),
            end: None,
            died_at: None,
            disk_lost: false,
            given_up: false,
            forgotten: false,
        }
    }

    pub fn generated_by(&self, when: u64) -> Option<u32> {
        self.generated.iter().rev().find(|(at, _)| *at <= when).map(|&(_, tokens)| tokens)
    }
}

#[derive(Debug)]
pub enum Fate {
    Undecided,
    Admitted(Admission),
    Denied(Denial),
    Unconfirmed,
    Unavailable,
}

#[derive(Debug)]
pub struct Request {
    pub tenant: usize,
    pub limited_key: bool,
    pub needs: Needs,
    pub arrived_at: u64,
    pub decided_at: u64,
    pub fate: Fate,
}

impl Request {
    pub fn admission(&self) -> Option<&Admission> {
        if let Fate::Admitted(admission) = &self.fate { Some(admission) } else { None }
    }

    pub fn admission_mut(&mut self) -> &mut Admission {
        let Fate::Admitted(admission) = &mut self.fate else { panic!("it was not admitted") };
        admission
    }

    /// The tokens and money of the prompt and so much output.
    fn size(&self, output: u32) -> (u64, Money) {
        let (prompt, prices) = (self.needs.prompt_tokens, self.needs.prices);
        (prompt + u64::from(output), prices.input.times(prompt) + prices.output.times(output.into()))
    }

    pub fn worst_case(&self, admission: &Admission) -> (u64, Money) {
        self.size(self.needs.fanout * admission.max_tokens)
    }

    /// The tokens that it takes of its minute, and the money that it holds or has cost.
    pub fn takes(&self, admission: &Admission) -> (u64, Money) {
        let (worst, output) = (self.worst_case(admission), admission.generated_by(u64::MAX));
        match admission.end {
            None => worst,
            Some((_, Outcome::ClientLeft)) => (worst.0, self.size(output.unwrap_or(0)).1),
            Some(_) => output.map_or((0, Money::ZERO), |output| self.size(output)),
        }
    }
}

#[derive(Default)]
pub struct Truth {
    pub requests: Vec<Request>,
    /// Each tenant's terms, and when they were set.
    pub terms: Vec<Vec<(u64, Terms)>>,
    /// For each tenant, the latest of them that every proxy has confirmed.
    pub confirmed: Vec<usize>,
    /// When each proxy last got a lease.
    pub contacts: BTreeMap<ProxyId, u64>,
}

impl Truth {
    pub fn change_terms(&mut self, tenant: usize, terms: Terms, now: u64) -> usize {
        self.terms[tenant].push((now, terms));
        self.terms[tenant].len() - 1
    }

    pub fn confirm(&mut self, tenant: usize, change: usize) {
        self.confirmed[tenant] = self.confirmed[tenant].max(change);
    }

    pub fn decide(&mut self, index: usize, fate: Fate, now: u64) {
        (self.requests[index].fate, self.requests[index].decided_at) = (fate, now);
    }

    pub fn admitted(&self, tenant: usize) -> impl Iterator<Item = (usize, &Request, &Admission)> {
        let of_tenant = self.requests.iter().enumerate().filter(move |(_, request)| request.tenant == tenant);
        of_tenant.filter_map(|(index, request)| Some((index, request, request.admission()?)))
    }

    fn mark(&mut self, mut mark: impl FnMut(RequestId, &mut Admission)) {
        for (index, request) in self.requests.iter_mut().enumerate() {
            if let Fate::Admitted(admission) = &mut request.fate {
                mark(request_id(index), admission);
            }
        }
    }

    pub fn bury(&mut self, run: RunId, last_ran_at: u64, now: u64) {
        self.mark(|_, admission| {
            if admission.run == run {
                admission.died_at = Some(last_ran_at);
                admission.end.get_or_insert((now, Outcome::ProxyDied));
            }
        });
    }

    pub fn lose_disk(&mut self, proxy: ProxyId, database: &Database) {
        self.mark(|id, admission| admission.disk_lost |= admission.proxy == proxy && !is_final(database, id));
    }

    pub fn give_up_on(&mut self, run: RunId, database: &Database) {
        self.mark(|id, admission| admission.given_up |= admission.run == run && !is_final(database, id));
    }

    pub fn forget_unreported(&mut self, reporters: &[RunId], database: &Database) {
        self.mark(|id, admission| {
            admission.forgotten |= !reporters.contains(&admission.run) && !database.journal.contains_key(&id);
        });
    }

    /// With this admission, all that was admitted on grants still fits in each limit.
    pub fn check_limits(&self, index: usize) {
        let (new, admitted) = (&self.requests[index], self.requests[index].admission().unwrap());
        let ([mut requests, mut tokens, mut streams], [mut money, mut month, mut key]) =
            ([0; 3], [Money::ZERO; 3]);
        for (_, request, other) in self.admitted(new.tenant).filter(|(.., other)| !other.degraded) {
            let takes = request.takes(other);
            if other.minute == admitted.minute && !other.forgotten {
                (requests, tokens) = (requests + 1, tokens + takes.0);
            }
            if !other.given_up {
                streams += u64::from(other.end.is_none());
                money += takes.1;
                month += if other.month == admitted.month { takes.1 } else { Money::ZERO };
                key += if request.limited_key && new.limited_key { takes.1 } else { Money::ZERO };
            }
        }
        let in_force = &self.terms[new.tenant][self.confirmed[new.tenant]..];
        let check = |name: &str, used: &dyn std::fmt::Debug, fits: &dyn Fn(&Terms) -> bool| {
            let fits = in_force.iter().any(|(_, terms)| fits(terms));
            assert!(fits, "{name} is over its limit at {used:?}, of {in_force:?}, with {new:?}");
        };
        check("rpm", &requests, &|terms| requests <= terms.rpm);
        check("tpm", &tokens, &|terms| tokens <= terms.tpm);
        check("streams", &streams, &|terms| streams <= terms.streams);
        check("spend", &money, &|terms| money <= terms.credits);
        check("the month's spend", &month, &|terms| month <= terms.budget);
        check("the key's spend", &key, &|terms| key <= terms.key_limit);
    }

    /// A proxy on its own stays within its time and its grace budget, however often it restarts.
    pub fn check_grace(
        &self,
        index: usize,
        grace: Money,
        limit_ms: u64,
        spooled: &BTreeMap<RequestId, Record>,
        database: &Database,
    ) {
        let (new, admitted) = (&self.requests[index], self.requests[index].admission().unwrap());
        let alone_ms = new.decided_at - self.contacts[&admitted.proxy];
        assert!(alone_ms < limit_ms + 100, "a proxy still serves after {alone_ms} ms alone");
        let (mut owed, mut requests) = (Money::ZERO, 0);
        for (index, request, other) in self.admitted(new.tenant).filter(|(.., other)| other.degraded) {
            let id = request_id(index);
            if other.run == admitted.run {
                owed += if is_final(database, id) { Money::ZERO } else { request.takes(other).1 };
            } else if let Some(record) = spooled.get(&id) {
                owed += record.charge();
            } else {
                continue;
            }
            requests += u64::from(other.minute == admitted.minute);
        }
        assert!(owed <= grace, "{owed} is spent of a grace budget of {grace}, with {new:?}");
        let fits = self.terms[new.tenant].iter().any(|(_, terms)| requests <= terms.rpm);
        assert!(fits, "a proxy on its own admitted {requests} requests in a minute");
    }

    /// No record charges more than its request has cost.
    pub fn check_record(&self, record: &Record) {
        let request = &self.requests[record.request_id.0.as_u128() as usize];
        let Some(admission) = request.admission() else {
            // A checkpoint can catch a request whose client left while it waited for its verdict.
            let abandoned = matches!(request.fate, Fate::Undecided);
            return assert!(abandoned && record.charge() == Money::ZERO, "{record:?} charges {request:?}");
        };
        let so_far = admission.generated_by(u64::MAX).map_or(Money::ZERO, |output| request.size(output).1);
        let most = if admission.end.is_some() { request.takes(admission).1 } else { so_far };
        assert!(record.charge() <= most, "{record:?} overcharges {request:?}");
    }

    /// Once all has settled, every charge is in the journal, but for what a death may cost.
    pub fn check_journal(&self, database: &Database) {
        for (index, request, admission) in (0..self.terms.len()).flat_map(|tenant| self.admitted(tenant)) {
            let (row, (ended_at, outcome)) =
                (database.journal.get(&request_id(index)), admission.end.unwrap());
            let survives = outcome != Outcome::ProxyDied
                && admission.died_at.is_none_or(|died_at| ended_at + FINISHED_LOSS_MS <= died_at);
            let owed = match admission.died_at {
                _ if admission.disk_lost => continue,
                Some(died_at) if !survives => {
                    let checkpointed = admission.generated_by(died_at.saturating_sub(OPEN_LOSS_MS));
                    checkpointed.map(|output| request.size(output).1)
                }
                _ => Some(request.takes(admission).1),
            };
            assert!(row.map(Record::charge) >= owed, "a charge is lost: {row:?} for {request:?}");
        }
    }
}

fn is_final(database: &Database, id: RequestId) -> bool {
    database.journal.get(&id).is_some_and(|row| row.outcome != Outcome::ProxyDied)
}
