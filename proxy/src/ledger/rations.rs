//! What this proxy may admit on its own while it cannot reach control.

use std::{
    collections::{HashMap, hash_map::Entry},
    iter,
};

use foldhash::fast::FixedState;
use saltgate_core::{
    admit::{Denial, Needs, Purse, Room, decide},
    catalog::{Account, Grace, Item, Limits},
    ids::{KeyId, TenantId},
    money::Money,
    sync::Share,
    time::UnixMs,
    usage::Record,
};

#[derive(Clone, Copy, Default)]
struct Ration {
    grace: Option<Grace>,
    /// Open holds, and the minute's used requests and tokens.
    used: Share,
    /// Charges that lie in the spool. Only their settlement refills the grace budget.
    unsettled: Money,
}

impl Ration {
    fn purse(&self) -> Purse {
        let allowance = self.grace.map_or(Money::ZERO, |grace| grace.allowance);
        Purse { left: allowance - self.unsettled, held: self.used.money }
    }
}

/// A tenant's entry counts all of its keys. A key with a spend limit has one of its own too.
#[derive(Default)]
pub(super) struct Rations {
    proxies: u32,
    by_account: HashMap<Account, Ration, FixedState>,
    tenants_of_keys: HashMap<KeyId, TenantId, FixedState>,
}

impl Rations {
    pub fn learn(&mut self, item: &Item) {
        match item {
            Item::Proxies(proxies) => self.proxies = *proxies,
            Item::Grace(account, grace) => {
                self.tenants_of_keys.extend(account.key.clone().map(|key| (key, account.tenant.clone())));
                self.by_account.entry(account.clone()).or_default().grace = Some(*grace);
            }
            Item::RemoveKey(id) => {
                // A key that has drawn on its ration keeps its entry until its holding is wound up.
                let account =
                    self.tenants_of_keys.remove(id).map(|tenant| Account { tenant, key: Some(id.clone()) });
                if let Some(Entry::Occupied(entry)) = account.map(|account| self.by_account.entry(account))
                    && entry.get().used == Share::default()
                {
                    entry.remove();
                }
            }
            _ => {}
        }
    }

    /// Admits and counts a request, or refuses it. The refusal is None when the tenant may well have
    /// room, and only the grace budget is spent. `granted` is what the account used under grants.
    pub fn admit(
        &mut self,
        account: &Account,
        needs: &Needs,
        limits: &Limits,
        granted: Share,
        now: UnixMs,
    ) -> Result<u32, Option<Denial>> {
        let ration = |account: &Account| self.by_account.get(account).copied().unwrap_or_default();
        let (tenant, key) =
            (ration(&Account::of_tenant(&account.tenant)), account.key.as_ref().map(|_| ration(account)));
        let (minute, proxies) = (now.minute(), u64::from(self.proxies.max(1)));
        let (used, granted) = (tenant.used.rolled(minute), granted.rolled(minute));
        let left = |limit: u64, used: u64, granted: u64| {
            limit.div_ceil(proxies).min(limit.saturating_sub(granted)).saturating_sub(used)
        };
        let room = Room {
            requests: left(limits.rpm, used.requests, granted.requests),
            tokens: left(limits.tpm, used.tokens, granted.tokens),
            tpm: limits.tpm,
            streams: left(limits.streams, used.streams, granted.streams),
            balance: tenant.purse(),
            budget: tenant.purse(),
            key: key.map(|key| key.purse()),
            reset_ms: minute.ms_left(now),
        };
        let blocked = |ration: Ration| {
            let grace = ration.grace?;
            grace.scarce.filter(|_| needs.money(1).picos() > grace.allowance.picos() * i128::from(proxies))
        };
        let max_tokens = decide(needs, &room).map_err(|denial| match denial {
            Denial::Balance | Denial::MonthlyBudget | Denial::KeyLimit => {
                blocked(tenant).or(key.and_then(blocked))
            }
            other => Some(other),
        })?;
        self.change(account, |ration| {
            ration.used = ration.used.plus(Share::of_request(minute, needs, max_tokens))
        });
        Ok(max_tokens)
    }

    pub fn closed(&mut self, account: &Account, freed: Share, cost: Money) {
        self.change(account, |ration| {
            ration.used = ration.used.minus(freed);
            ration.unsettled += cost;
        });
    }

    /// Counts a record that an earlier run left in the spool, so that a restart refills nothing.
    pub fn recovered(&mut self, record: &Record) {
        let (minute, tokens) = (record.admitted_at.minute(), record.window_tokens);
        self.change(&record.account(), |ration| {
            ration.used = ration.used.plus(Share { minute, requests: 1, tokens, ..Share::default() });
            ration.unsettled += record.charge();
        });
    }

    pub fn settled(&mut self, record: &Record) {
        self.change(&record.account(), |ration| ration.unsettled -= record.charge());
    }

    pub fn forget(&mut self, account: &Account) {
        self.by_account.remove(account);
    }

    fn change(&mut self, account: &Account, change: impl Fn(&mut Ration)) {
        let key = account.key.is_some().then(|| account.clone());
        for account in iter::once(Account::of_tenant(&account.tenant)).chain(key) {
            change(self.by_account.entry(account).or_default());
        }
    }
}
