//! A tenant's money, as Postgres last committed it.

use saltgate_core::{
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
