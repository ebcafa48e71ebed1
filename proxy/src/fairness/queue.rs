//! Who goes next to a saturated pool, and who is shed, as a state machine that is handed its inputs and the time.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    mem,
    sync::Arc,
};

use saltgate_core::{
    catalog::Tenant,
    ids::TenantId,
    load::{OUTPUT_SERVICE, Position, TenantLoad, Terms},
};

use super::tab::{Grant, Size, Tab};

/// However slowly the queue drains, this many may wait.
const LEAST_PLACES: usize = 32;
/// A tenant with more waiting is backlogged, and gets no pass.
const FEW: usize = 4;
/// The rate at which the queue drains is a mean over about this time.
const DRAIN_MS: f64 = 1_000.0;
/// Each request that ends pays off this much of a pass, so passes alone cannot overfill a pool.
const PASS_PER_RELEASE: f64 = 0.5;
/// And all are paid off in this time, for a pool in which nothing ends.
const PASSES_RENEW_MS: f64 = 5_000.0;
/// A stream that takes longer to begin holds up no other.
const UNBEGUN_MS: u64 = 500;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub places: usize,
    pub wait_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Shed,
    /// The client is gone.
    Left,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub waiting: u64,
    pub sent: u64,
    pub shed: u64,
    pub left: u64,
}

struct Waiter<W> {
    number: u64,
    size: Size,
    handle: W,
}

struct Party<W> {
    weight: u32,
    priority: i32,
    tab: Arc<Tab>,
    /// By control's last terms, with the service of the report that answered them.
    position: Position,
    waiters: VecDeque<Waiter<W>>,
    /// These three count since the last report.
    passes: u64,
    shed: u64,
    left: u64,
}

pub struct Queue<W> {
    bounds: Bounds,
    /// Its `room` is what is left.
    terms: Option<Terms>,
    /// Passes that are not paid off.
    passed: f64,
    positions: HashMap<TenantId, Position>,
    parties: HashMap<TenantId, Party<W>>,
    /// Those with a waiter.
    backlogged: BTreeSet<TenantId>,
    numbers: u64,
    /// The prompt tokens of streams that have been sent, and have had no event, by the time of their terms.
    unbegun: BTreeMap<u64, i64>,
    /// What is left over of the service that unseen choices are presumed to get.
    presumed: f64,
    totals: Totals,
    /// How many the queue could send within half of the longest wait.
    drain: f64,
    /// The time and `totals.sent` at the last terms.
    followed: (u64, u64),
    decided: Vec<(W, Option<Grant>)>,
}

impl<W> Party<W> {
    fn now(&self) -> Position {
        Position {
            lead: self.position.lead + self.tab.service() as f64 / f64::from(self.weight),
            ..self.position
        }
    }

    /// No tenant gets the last half of the passes to itself, since a new flood looks like a quiet tenant at first.
    fn may_pass(&self, terms: &Terms, passed: f64) -> bool {
        let is_cut = terms.cut_priority.is_some_and(|cut| self.priority >= cut);
        let is_within_share = self.position.is_owed || !(self.position.is_over || is_cut);
        is_within_share
            && self.waiters.len() <= FEW
            && (self.passes + 1) as f64 <= terms.passes as f64 - passed
    }
}

impl<W> Queue<W> {
    pub fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            terms: None,
            passed: 0.0,
            positions: HashMap::new(),
            parties: HashMap::new(),
            backlogged: BTreeSet::new(),
            numbers: 0,
            unbegun: BTreeMap::new(),
            presumed: 0.0,
            totals: Totals::default(),
            drain: 0.0,
            followed: (0, 0),
            decided: Vec::new(),
        }
    }

    /// Each handle comes back once: here with its grant, here without if it is shed, or dropped by `leave`.
    pub fn take_decided(&mut self) -> Vec<(W, Option<Grant>)> {
        mem::take(&mut self.decided)
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Returns the number by which to leave.
    pub fn join(&mut self, tenant: &Tenant, size: Size, handle: W) -> u64 {
        let party = self.parties.entry(tenant.id.clone()).or_insert_with(|| {
            let position = self.positions.get(&tenant.id).copied().unwrap_or_default();
            let (weight, priority, tab, waiters, passes, shed, left) = Default::default();
            Party { weight, priority, tab, position, waiters, passes, shed, left }
        });
        (party.weight, party.priority) = (tenant.weight.max(1), tenant.priority);
        self.numbers += 1;
        party.waiters.push_back(Waiter { number: self.numbers, size, handle });
        self.backlogged.insert(tenant.id.clone());
        self.totals.waiting += 1;
        self.dispatch();
        if self.totals.waiting as usize > self.places() {
            self.shed_one();
        }
        self.numbers
    }

    /// Does nothing to a request that has been decided.
    pub fn leave(&mut self, tenant: &TenantId, number: u64, exit: Exit) {
        let found =
            |party: &Party<W>| party.waiters.binary_search_by_key(&number, |waiter| waiter.number).ok();
        if let Some(index) = self.parties.get(tenant).and_then(found) {
            self.remove(tenant, index, Some(exit));
        }
    }

    /// The request has had its first event, or will have none.
    pub fn begin(&mut self, grant: &mut Grant) {
        if let Some((at_ms, tokens)) = grant.unbegun.take() {
            self.unbegun.entry(at_ms).and_modify(|unbegun| *unbegun -= tokens);
        }
        self.dispatch();
    }

    pub fn release(&mut self) {
        if let Some(terms) = &mut self.terms {
            terms.room += 1.0;
        }
        self.passed = (self.passed - PASS_PER_RELEASE).max(0.0);
        self.dispatch();
    }

    pub fn open(&mut self) {
        self.terms = None;
        self.dispatch();
    }

    /// Returns the tenants to report, and the places that went unused while requests waited.
    pub fn follow(&mut self, mut terms: Option<Terms>, now_ms: u64) -> (Vec<TenantLoad>, f64) {
        let (then_ms, sent) = mem::replace(&mut self.followed, (now_ms, self.totals.sent));
        let elapsed_ms = now_ms.saturating_sub(then_ms) as f64;
        let unused = self.terms.as_ref().map_or(0.0, |terms| terms.room.max(0.0));
        let spare = if self.backlogged.is_empty() || self.is_paced() { 0.0 } else { unused.floor() };
        self.drain = match self.terms {
            Some(_) => {
                let sent = (self.totals.sent - sent) as f64 * self.bounds.wait_ms as f64 / 2.0 / DRAIN_MS;
                self.drain * (-elapsed_ms / DRAIN_MS).exp() + sent
            }
            None => self.bounds.places as f64,
        };
        self.unbegun.retain(|at_ms, _| now_ms < at_ms + UNBEGUN_MS);
        let tokens = self.terms.as_ref().map_or(0.0, |terms| terms.tokens_per_second) * elapsed_ms / 1e3;
        let presumed = self.presumed + OUTPUT_SERVICE as f64 * tokens;
        self.presumed = presumed.fract();
        self.passed = match (&self.terms, &terms) {
            // A cut is made for the sake of the tiers above it.
            (Some(old), Some(new)) if old.cut_priority == new.cut_priority || new.cut_priority.is_none() => {
                (self.passed - old.passes as f64 * elapsed_ms / PASSES_RENEW_MS).max(0.0)
            }
            _ => 0.0,
        };
        self.positions.clear();
        if let Some(terms) = &mut terms {
            // A small pool's room comes in fractions, which must add up.
            terms.room += (unused - spare).min(1.0);
            self.positions.extend(terms.tenants.drain(..));
        }
        self.terms = terms;

        let mut loads = Vec::new();
        self.parties.retain(|id, party| {
            let (service, open) = (party.tab.settle(presumed as i64), party.tab.open());
            party.position = self.positions.get(id).copied().unwrap_or_default();
            (party.position.lead, party.passes) =
                (party.position.lead + service as f64 / f64::from(party.weight), 0);
            let (shed, left, waiting) =
                (mem::take(&mut party.shed), mem::take(&mut party.left), party.waiters.len() as u64);
            let is_active = service != 0 || open + waiting + shed + left > 0;
            if is_active {
                let (tenant, weight, priority) = (id.clone(), party.weight, party.priority);
                loads.push(TenantLoad { tenant, weight, priority, service, open, waiting, shed, left });
            }
            is_active
        });
        self.dispatch();
        (loads, spare)
    }

    fn dispatch(&mut self) {
        while let Some((tenant, needs_pass)) = self.next() {
            if let Some(terms) = &mut self.terms {
                terms.room -= 1.0;
            }
            self.passed += f64::from(u8::from(needs_pass));
            let Some((party, Waiter { size, handle, .. })) = self.remove(&tenant, 0, None) else { return };
            party.passes += u64::from(needs_pass);
            let mut grant = party.tab.grant(size);
            if size.unseen_choices == 0 {
                grant.unbegun = Some((self.followed.0, size.prompt_tokens));
                *self.unbegun.entry(self.followed.0).or_default() += size.prompt_tokens;
            }
            self.decided.push((handle, Some(grant)));
        }
    }

    fn places(&self) -> usize {
        (self.drain as usize).max(LEAST_PLACES).min(self.bounds.places)
    }

    fn is_paced(&self) -> bool {
        let most = self.terms.as_ref().and_then(|terms| terms.pace_tokens);
        most.is_some_and(|most| self.unbegun.values().sum::<i64>() as f64 >= most)
    }

    /// Whose first request goes now, and whether by a pass.
    fn next(&self) -> Option<(TenantId, bool)> {
        let Some(terms) = &self.terms else { return self.backlogged.first().map(|id| (id.clone(), false)) };
        let is_paced = self.is_paced();
        let has_room = |id| {
            // By control's figures alone, as the horizon is, or a tenant that waits on two proxies would stop itself.
            let position = self.positions.get(id).copied().unwrap_or_default();
            terms.room >= 1.0 && position.is_within(terms.horizon) && (position.is_owed || !is_paced)
        };
        let able =
            self.waiting().filter(|&(id, party, _)| has_room(id) || party.may_pass(terms, self.passed));
        let order = |(_, party, position): &(_, &Party<W>, Position)| {
            (!position.is_owed, position.lead, party.waiters[0].number)
        };
        let (id, ..) = able.reduce(|a, b| if order(&b) < order(&a) { b } else { a })?;
        Some((id.clone(), !has_room(id)))
    }

    /// The last request of the tenant with the most waiting for its weight. Among equals: one over its share, then
    /// the lowest tier, then the latest.
    fn shed_one(&mut self) {
        let order = |(_, party, position): &(_, &Party<W>, Position)| {
            // Half of the queue is safe for a tenant that is owed. With all of it, its flood would shut others out.
            let exposed =
                party.waiters.len().saturating_sub(if position.is_owed { self.places() / 2 } else { 0 });
            let (places, last) = (exposed as f64 / f64::from(party.weight), party.waiters.back());
            (places, !position.is_owed, position.is_over, party.priority, last.map(|waiter| waiter.number))
        };
        let victim = self.waiting().reduce(|a, b| if order(&b) > order(&a) { b } else { a });
        let Some((tenant, last)) = victim.map(|(id, party, _)| (id.clone(), party.waiters.len() - 1)) else {
            return;
        };
        if let Some((_, waiter)) = self.remove(&tenant, last, Some(Exit::Shed)) {
            self.decided.push((waiter.handle, None));
        }
    }

    fn waiting(&self) -> impl Iterator<Item = (&TenantId, &Party<W>, Position)> {
        self.backlogged.iter().map(|id| (id, &self.parties[id], self.parties[id].now()))
    }

    /// With no `exit`, the request is sent.
    fn remove(
        &mut self,
        tenant: &TenantId,
        index: usize,
        exit: Option<Exit>,
    ) -> Option<(&mut Party<W>, Waiter<W>)> {
        let party = self.parties.get_mut(tenant)?;
        let waiter = party.waiters.remove(index)?;
        if party.waiters.is_empty() {
            self.backlogged.remove(tenant);
        }
        self.totals.waiting -= 1;
        match exit {
            None => self.totals.sent += 1,
            Some(Exit::Shed) => (party.shed, self.totals.shed) = (party.shed + 1, self.totals.shed + 1),
            Some(Exit::Left) => (party.left, self.totals.left) = (party.left + 1, self.totals.left + 1),
        }
        Some((party, waiter))
    }
}
