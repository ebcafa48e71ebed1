//! How proxies join and leave. The seeded simulation in `tests/simulation` covers limits and money.

use saltgate_core::sync::{Batch, LEASE_MS, MAX_DEGRADED_MS, Sequence};
use uuid::Uuid;

use super::*;

const START: UnixMs = UnixMs(1_800_000_000_000);

/// A leader whose jobs commit at once, except settlements.
struct Leader {
    grants: Grants,
    now_ms: u64,
    sent: Vec<Down>,
    settling: Vec<(Session, Batch)>,
}

fn member(proxy: u128, run: u128, fingerprint: &str) -> Member {
    let (name, master_fingerprint) = (format!("proxy-{proxy}"), fingerprint.into());
    let (proxy, run) = (ProxyId(Uuid::from_u128(proxy)), RunId(Uuid::from_u128(run)));
    Member { run, proxy, name, master_fingerprint, lapsed_at: None }
}

impl Leader {
    fn new(roster: Vec<Member>) -> Self {
        let stored = Stored { items: Vec::new(), funds: Vec::new(), roster };
        let grants = Grants::new(1, Money::from_units(1), stored, 0, START);
        Self { grants, now_ms: 0, sent: Vec::new(), settling: Vec::new() }
    }

    fn pass(&mut self, ms: u64) {
        self.now_ms += ms;
        self.grants.set_time(self.now_ms, START.plus(self.now_ms));
        while let (actions, _) = self.grants.step()
            && !actions.is_empty()
        {
            for action in actions {
                match action {
                    Action::Store(Job::Join(member)) => self.grants.done(Done::Joined(member.run)),
                    Action::Store(Job::Sweep(run)) => self.grants.done(Done::Swept(run, Vec::new())),
                    Action::Store(Job::ReadMinute(minute, _)) => {
                        self.grants.done(Done::Minute(minute, Vec::new()))
                    }
                    Action::Store(Job::Settle(session, batch)) => self.settling.push((session, batch)),
                    Action::Send(envelope) => self.sent.push(envelope.body),
                    _ => {}
                }
            }
        }
    }

    fn hear(&mut self, from: &mut Sequence, message: Up) {
        self.grants.receive(from.seal(message));
        self.pass(0);
    }

    fn connect(&mut self, member: Member) -> Sequence {
        let mut sequence = Sequence::new(self.grants.hello(member).unwrap());
        self.pass(0);
        for message in [Up::Renew { sent_ms: 0 }, Up::Ready] {
            self.hear(&mut sequence, message);
        }
        sequence
    }

    fn states(&self) -> Vec<ProxyState> {
        self.grants.proxies().into_iter().map(|proxy| proxy.state).collect()
    }
}

#[test]
fn a_new_leader_grants_once_a_silent_proxy_has_had_a_full_lease() {
    let mut leader = Leader::new(vec![member(1, 1, "f"), member(2, 2, "f")]);
    let mut first = leader.connect(member(1, 1, "f"));
    leader.pass(LEASE_MS);
    leader.hear(&mut first, Up::Renew { sent_ms: LEASE_MS });
    assert_eq!(leader.states(), [ProxyState::CatchingUp, ProxyState::Unreachable]);
    assert!(!leader.sent.iter().any(|message| matches!(message, Down::Lease { granting: true, .. })));

    leader.pass(100);
    assert_eq!(leader.states(), [ProxyState::Connected, ProxyState::Lapsed]);
    assert!(leader.sent.iter().any(|message| matches!(message, Down::Lease { granting: true, .. })));
}

#[test]
fn a_successor_takes_its_predecessors_place_at_once() {
    let mut leader = Leader::new(vec![member(1, 1, "f")]);
    leader.connect(member(1, 2, "f"));
    assert_eq!(leader.states(), [ProxyState::Connected]);
}

#[test]
fn a_lapsed_proxy_is_unconfirmed_for_as_long_as_it_may_serve() {
    let mut leader = Leader::new(vec![member(1, 1, "f"), member(2, 2, "f")]);
    assert!(!leader.grants.forget(member(1, 1, "f").proxy));
    leader.pass(2 * LEASE_MS);
    let version = leader.grants.publish(Vec::new(), Vec::new());
    assert!(leader.grants.forget(member(1, 1, "f").proxy));

    leader.pass(MAX_DEGRADED_MS);
    assert_eq!(leader.grants.unconfirmed(version), ["proxy-2"]);
    leader.pass(1);
    assert!(leader.grants.unconfirmed(version).is_empty());

    // Its disk may still hold usage, so no tenant can be closed until an operator gives that up.
    let tenant = Account::of_tenant(&"acme".parse().unwrap());
    assert_eq!((leader.states(), leader.grants.is_quiet(&tenant)), (vec![ProxyState::Lapsed], false));
    assert!(leader.grants.forget(member(2, 2, "f").proxy) && leader.grants.is_quiet(&tenant));
}

#[test]
fn another_master_secret_is_refused_until_every_other_proxy_has_left() {
    let mut leader = Leader::new(Vec::new());
    let mut first = leader.connect(member(1, 1, "old"));
    assert!(leader.grants.hello(member(2, 2, "new")).unwrap_err().contains("proxy-1"));
    leader.hear(&mut first, Up::Goodbye);
    assert!(leader.grants.hello(member(2, 2, "new")).is_ok());
}

#[test]
fn a_credit_waits_for_the_settlement_that_it_may_already_show() {
    let mut leader = Leader::new(Vec::new());
    let mut proxy = leader.connect(member(1, 1, "f"));
    let batch = Batch { number: 1, run: member(1, 1, "f").run, records: Vec::new(), spent: Vec::new() };
    leader.hear(&mut proxy, Up::Batch(batch));
    let (tenant, balance, month) = ("acme".parse().unwrap(), Money::from_units(5), START.month());
    let funds = Funds { tenant, version: 2, balance, month, month_spent: Money::ZERO, keys: Vec::new() };
    let wanted = leader.grants.publish(Vec::new(), vec![funds]);
    let is_sent = |leader: &Leader| {
        leader
            .sent
            .iter()
            .any(|message| matches!(message, Down::Changes { version, .. } if *version == wanted))
    };
    leader.pass(1_000);
    assert!(!is_sent(&leader));

    leader.grants.done(Done::Settled(mem::take(&mut leader.settling), Vec::new()));
    leader.pass(0);
    assert!(is_sent(&leader));
}
