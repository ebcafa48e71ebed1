//! What each tenant has had of a saturated pool, over all proxies.
//!
//! The counters are those of Sheng et al., "Fairness in Serving Large Language Models" (OSDI 2024), kept as
//! leads over the lowest counter that waits. A tenant that was idle so saves nothing up.

use std::collections::{BTreeMap, BTreeSet};

use saltgate_core::{
    catalog::Reservation,
    ids::TenantId,
    load::{PoolLoad, Position, TenantLoad, Terms},
};

use super::watermarks::Verdict;

/// Recent service fades by 1/e in this time.
const RECENT_MS: f64 = 2_000.0;
/// A tenant is over its share from this part of the heaviest tenant's recent service, each by its weight.
const OVER_FROM: f64 = 0.5;
/// Other proxies' counters are a round or two old, so a lead of this part of recent service is let pass.
const TOLERANCE: f64 = 0.1;
/// How much of the pool's recent service a reservation may be behind or ahead, and have it remembered.
const CREDIT_SPAN: f64 = 2.0;
const FORGET_MS: u64 = 60_000;

#[derive(Default)]
struct Party {
    weight: f64,
    priority: i32,
    /// Since the last step.
    service: f64,
    recent: f64,
    /// The part of the pool that it has reserved, and what that has yet to get.
    reserved: f64,
    credit: f64,
    position: Position,
    is_waiting: bool,
    /// Since the last step.
    is_shedding: bool,
    open: u64,
    seen_ms: u64,
}

/// What the watermarks need to know of the tenants.
#[derive(Default)]
pub struct Use {
    /// Requests wait at the gateway, or have just been shed.
    pub is_backlogged: bool,
    /// Some tenant is within its share, and does not wait.
    pub has_quiet: bool,
    /// Open requests of tenants over their share, and those from before the pool was saturated.
    pub excess_open: u64,
    /// The part of the KV cache that is kept for the prefixes of reserved tenants that are active.
    pub cache_share: f64,
    pub priorities: BTreeSet<i32>,
}

#[derive(Default)]
pub struct Shares {
    parties: BTreeMap<TenantId, Party>,
    /// The pool's recent service.
    recent: f64,
    /// As of the last step.
    is_reservation_starved: bool,
    stepped_ms: u64,
}

impl Party {
    /// Whether it is shed although far behind its reservation, as a crowd of small tenants' passes can make it.
    fn is_starved(&self, pool_recent: f64) -> bool {
        self.position.is_owed
            && self.is_shedding
            && self.credit > CREDIT_SPAN / 2.0 * self.reserved * pool_recent
    }
}

impl Shares {
    pub fn count(&mut self, tenants: &[TenantLoad]) {
        for load in tenants {
            let party = self.parties.entry(load.tenant.clone()).or_default();
            (party.weight, party.priority) = (load.weight.max(1).into(), load.priority);
            (party.service, party.seen_ms) = (party.service + load.service as f64, u64::MAX);
            party.is_shedding |= load.shed > 0;
        }
    }

    /// `open` counts every request in the pool.
    pub fn step<'a>(
        &mut self,
        reports: impl Iterator<Item = &'a PoolLoad>,
        reservations: &[Reservation],
        open: u64,
        now_ms: u64,
    ) -> Use {
        self.parties.retain(|_, party| {
            (party.is_waiting, party.open, party.seen_ms) = (false, 0, party.seen_ms.min(now_ms));
            now_ms < party.seen_ms + FORGET_MS
        });
        for load in reports.flat_map(|report| &report.tenants) {
            if let Some(party) = self.parties.get_mut(&load.tenant) {
                (party.is_waiting, party.open) =
                    (party.is_waiting || load.waiting > 0, party.open + load.open);
            }
        }
        let fading = (-((now_ms - std::mem::replace(&mut self.stepped_ms, now_ms)) as f64) / RECENT_MS).exp();
        let service: f64 = self.parties.values().map(|party| party.service).sum();
        self.recent = (self.recent * fading + service).max(0.0);
        let cache_share = self.honour(reservations, service);
        for party in self.parties.values_mut() {
            let service = std::mem::take(&mut party.service);
            party.recent = (party.recent * fading + service).max(0.0);
            party.position.lead += service / party.weight;
        }
        self.lift_counters(reservations);
        self.mark_heaviest(open);
        self.is_reservation_starved = self.parties.values().any(|party| party.is_starved(self.recent));
        let is_backlogged = self.parties.values().any(|party| party.is_waiting || party.is_shedding);
        self.parties.values_mut().for_each(|party| party.is_shedding = false);

        let within = self.parties.values().filter(|party| !party.position.is_over);
        Use {
            is_backlogged,
            has_quiet: within.clone().any(|party| !party.is_waiting),
            excess_open: open.saturating_sub(within.map(|party| party.open).sum()),
            cache_share,
            priorities: self.parties.values().map(|party| party.priority).collect(),
        }
    }

    /// Returns the part of the cache that the active ones have reserved.
    fn honour(&mut self, reservations: &[Reservation], service: f64) -> f64 {
        self.parties.values_mut().for_each(|party| (party.position.is_owed, party.reserved) = (false, 0.0));
        let mut cache_share = 0.0;
        for reservation in reservations {
            let Some(party) = self.parties.get_mut(&reservation.tenant) else { continue };
            let share = f64::from(reservation.percent) / 100.0;
            let span = CREDIT_SPAN * share * self.recent;
            party.credit = (party.credit + share * service - party.service).clamp(-span, span);
            (party.position.is_owed, party.reserved) = (party.credit >= 0.0, share);
            cache_share += f64::from(reservation.cache_permille) / 1000.0;
        }
        cache_share.min(1.0)
    }

    fn lift_counters(&mut self, reservations: &[Reservation]) {
        let waiting = self.parties.values().filter(|party| party.is_waiting);
        // With nobody waiting, nobody has had anything at another's cost.
        let lowest = waiting.map(|party| party.position.lead).fold(f64::INFINITY, f64::min);
        for party in self.parties.values_mut() {
            party.position.lead = (party.position.lead - lowest).max(0.0);
        }
        // What a reservation brought is no debt, to be repaid when the others thin out.
        for reservation in reservations {
            if let Some(party) = self.parties.get_mut(&reservation.tenant) {
                party.position.lead = party.position.lead.min(CREDIT_SPAN * self.recent / party.weight);
            }
        }
    }

    fn mark_heaviest(&mut self, open: u64) {
        // Requests from before the pool was saturated are not counted. They stand in as one more tenant.
        let counted: u64 = self.parties.values().map(|party| party.open).sum();
        let uncounted = self.recent * open.saturating_sub(counted) as f64 / counted.max(1) as f64;
        // What a reservation brings sets no standard for the others.
        let contested = |party: &Party| (party.recent - party.reserved * self.recent) / party.weight;
        let heaviest = self.parties.values().map(contested).fold(uncounted, f64::max);
        for party in self.parties.values_mut() {
            party.position.is_over =
                party.recent > 0.0 && party.recent / party.weight >= OVER_FROM * heaviest;
        }
    }

    /// The terms for each proxy, given its last report.
    pub fn divide(
        &self,
        verdict: Verdict,
        tokens_per_second: f64,
        reports: &[Option<&PoolLoad>],
    ) -> Vec<Terms> {
        let waiting = |index: usize| {
            let tenants = reports[index].into_iter().flat_map(|report| &report.tenants);
            let waiting = tenants.filter(|load| load.waiting > 0);
            waiting.filter_map(|load| Some((self.parties.get(&load.tenant)?, load.waiting)))
        };
        let tolerance =
            TOLERANCE * self.parties.values().map(|party| party.recent / party.weight).sum::<f64>();
        let proxies = 0..reports.len();
        let firsts: Vec<_> = (proxies.clone())
            .map(|index| {
                let bound = |(party, _): (&Party, u64)| match party.position {
                    Position { is_owed: true, .. } => -1.0,
                    Position { lead, .. } => lead + tolerance,
                };
                waiting(index).map(bound).reduce(f64::min)
            })
            .collect();
        let elsewhere = |index| proxies.clone().filter(move |&other| other != index);
        let horizons: Vec<_> = (proxies.clone())
            .map(|index| elsewhere(index).filter_map(|other| firsts[other]).reduce(f64::min))
            .collect();

        // More room goes to where the next in turn wait. Less is taken from where the requests are.
        let room = verdict.room + reports.iter().flatten().map(|report| report.spare).sum::<f64>();
        let claim = |index: usize| -> u64 {
            if room < 0.0 {
                return reports[index].iter().flat_map(|report| &report.engines).map(|&(_, open)| open).sum();
            }
            let next = waiting(index).filter(|(party, _)| party.position.is_within(horizons[index]));
            next.map(|(_, count)| count).sum()
        };
        let claims: Vec<_> = proxies.clone().map(claim).collect();
        let claimed: u64 = claims.iter().sum();

        let senders = claims.iter().filter(|&&claim| claim > 0).count().max(1);
        let known = self.parties.iter().filter(|(_, party)| party.position != Position::default());
        let tenants: Vec<_> = known.map(|(id, party)| (id.clone(), party.position)).collect();
        let terms = claims.iter().zip(horizons).map(|(&claim, horizon)| Terms {
            room: room
                * if claimed == 0 { 1.0 / reports.len() as f64 } else { claim as f64 / claimed as f64 },
            pace_tokens: verdict.pace_tokens.map(|tokens| tokens / senders as f64),
            tokens_per_second,
            passes: verdict.passes,
            cut_priority: if self.is_reservation_starved { Some(i32::MIN) } else { verdict.cut_priority },
            horizon,
            tenants: tenants.clone(),
        });
        terms.collect()
    }
}
