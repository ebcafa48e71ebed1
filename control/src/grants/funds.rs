//! A tenant's limits and money, as Postgres last committed them.

use std::collections::BTreeMap;

use saltgate_core::{
    admit::Denial,
    catalog::{Grace, Limits},
    ids::{KeyId, TenantId},
    money::Money,
    time::Month,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Funds {
    pub tenant: TenantId,
    /// Rises with every transaction, so that figures which arrive late replace nothing newer.
    pub version: u64,
    /// Less arrears.
    pub balance: Money,
    /// The latest month in which a charge was admitted.
    pub month: Month,
    pub month_spent: Money,
    /// The lifetime spend of keys that have a limit. Those left out are unchanged.
    pub keys: Vec<(KeyId, Money)>,
}

const NO_LIMITS: Limits =
    Limits { rpm: 0, tpm: 0, streams: 0, monthly_budget: Money::ZERO, max_context_tokens: 0, max_n: 0 };

#[derive(Default)]
pub(super) struct Terms {
    /// None for a tenant that is closed.
    pub limits: Option<Limits>,
    pub key_limits: BTreeMap<KeyId, Money>,
    funds: Option<Funds>,
    /// With the version of each.
    key_spent: BTreeMap<KeyId, (u64, Money)>,
}

impl Terms {
    pub fn update(&mut self, mut funds: Funds) {
        for (key, spent) in funds.keys.drain(..) {
            let known = self.key_spent.entry(key).or_default();
            if funds.version >= known.0 {
                *known = (funds.version, spent);
            }
        }
        if self.funds.as_ref().is_none_or(|known| funds.version >= known.version) {
            self.funds = Some(funds);
        }
    }

    pub fn forget(&mut self, key: &KeyId) {
        self.key_spent.remove(key);
    }

    pub fn limits(&self) -> &Limits {
        self.limits.as_ref().unwrap_or(&NO_LIMITS)
    }

    pub fn balance(&self) -> Money {
        self.funds.as_ref().map_or(Money::ZERO, |funds| funds.balance)
    }

    pub fn budget_left(&self, month: Month) -> Money {
        let spent = self.funds.as_ref().filter(|funds| funds.month >= month).map(|funds| funds.month_spent);
        self.limits().monthly_budget - spent.unwrap_or_default()
    }

    /// None for a key with no limit of its own.
    pub fn key_left(&self, key: &KeyId) -> Option<Money> {
        Some(*self.key_limits.get(key)? - self.key_spent.get(key).map_or(Money::ZERO, |&(_, spent)| spent))
    }

    /// What each of `proxies` may spend without control, for the tenant or for one key of it.
    pub fn grace(&self, key: Option<&KeyId>, month: Month, setting: Money, proxies: u32) -> Option<Grace> {
        self.limits?;
        let (left, cause) = match key {
            Some(key) => (self.key_left(key)?, Denial::KeyLimit),
            None if self.balance() <= self.budget_left(month).at_least_zero() => {
                (self.balance(), Denial::Balance)
            }
            None => (self.budget_left(month), Denial::MonthlyBudget),
        };
        let share = Money::from_picos(left.at_least_zero().picos() / i128::from(proxies.max(1)));
        let scarce = (share < setting || share == Money::ZERO).then_some(cause);
        Some(Grace { allowance: share.min(setting), scarce })
    }
}
