//! A tenant's limits and money, as Postgres last committed them.

use std::collections::BTreeMap;

use jiff::civil::Date;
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
    /// The spend of keys that have a limit. Those left out are unchanged.
    pub keys: Vec<(KeyId, KeySpend)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeySpend {
    pub spent: Money,
    /// The day on which it stops counting, for a limit that resets.
    pub until: Option<Date>,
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
    key_spent: BTreeMap<KeyId, (u64, KeySpend)>,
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

    pub fn budget_left(&self, day: Date) -> Money {
        let month = Month(day.first_of_month());
        let spent = self.funds.as_ref().filter(|funds| funds.month >= month).map(|funds| funds.month_spent);
        self.limits().monthly_budget - spent.unwrap_or_default()
    }

    /// None for a key with no limit of its own.
    pub fn key_left(&self, key: &KeyId, day: Date) -> Option<Money> {
        let spend = self.key_spent.get(key).filter(|(_, spend)| spend.until.is_none_or(|until| day < until));
        Some(*self.key_limits.get(key)? - spend.map_or(Money::ZERO, |(_, spend)| spend.spent))
    }

    /// What each of `proxies` may spend without control, for the tenant or for one key of it.
    pub fn grace(&self, key: Option<&KeyId>, day: Date, setting: Money, proxies: u32) -> Option<Grace> {
        self.limits?;
        let (left, cause) = match key {
            Some(key) => (self.key_left(key, day)?, Denial::KeyLimit),
            None if self.balance() <= self.budget_left(day).at_least_zero() => {
                (self.balance(), Denial::Balance)
            }
            None => (self.budget_left(day), Denial::MonthlyBudget),
        };
        let share = Money::from_picos(left.at_least_zero().picos() / i128::from(proxies.max(1)));
        let scarce = (share < setting || share == Money::ZERO).then_some(cause);
        Some(Grace { allowance: share.min(setting), scarce })
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn a_keys_whole_limit_is_back_on_the_day_after_its_period() {
        let (key, mut terms): (KeyId, _) = ("key".parse().unwrap(), Terms::default());
        terms.key_limits.insert(key.clone(), Money::from_units(5));
        terms.key_spent.insert(
            key.clone(),
            (1, KeySpend { spent: Money::from_units(4), until: Some(date(2030, 1, 7)) }),
        );
        let left = [6, 7].map(|day| terms.key_left(&key, date(2030, 1, day)));
        assert_eq!(left, [1, 5].map(|units| Some(Money::from_units(units))));
    }
}
