//! The one function that admits, clamps or refuses a request near a limit. Control runs it on exact
//! figures; a proxy runs it on a cached refusal, and on its own share when control is away.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::money::{Money, Prices};

/// A default output limit is not lowered below this to fit the minute, unless the token limit is smaller.
const DEFAULT_OUTPUT_FLOOR: u64 = 256;
/// The wait advised when only other open requests stand in the way.
const BUSY_RETRY_MS: u32 = 1_000;

/// The size of a request's prompts, in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PromptSize {
    pub total: u64,
    pub longest: u64,
    pub prompts: u32,
}

/// A reason, known to the proxy, why the request will be refused. Limits that come earlier in the
/// admission order still have their say first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    /// Over the context or n cap.
    Caps,
    /// No such model.
    Model,
}

/// What a request wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    pub prompt_tokens: u64,
    /// Prompts × n.
    pub fanout: u32,
    /// For each choice, already within the model's cap and the context left.
    pub output_tokens: u32,
    /// Whether the client named the output limit. If not, it is lowered to fit the minute.
    pub explicit: bool,
    pub prices: Prices,
    pub flaw: Option<Flaw>,
}

impl Needs {
    /// No request needs less.
    pub const SMALLEST: Self = Self {
        prompt_tokens: 0,
        fanout: 1,
        output_tokens: 1,
        explicit: true,
        prices: Prices::FREE,
        flaw: None,
    };

    pub fn flawed(flaw: Flaw) -> Self {
        Self { flaw: Some(flaw), ..Self::SMALLEST }
    }

    /// The tokens held under an output limit.
    pub fn tokens(&self, max_tokens: u32) -> u64 {
        self.prompt_tokens.saturating_add(u64::from(self.fanout) * u64::from(max_tokens))
    }

    /// The worst-case cost under an output limit. Never zero, so that a free model too needs a balance.
    pub fn money(&self, max_tokens: u32) -> Money {
        let output = self.prices.output.times(u64::from(self.fanout) * u64::from(max_tokens));
        (self.prices.input.times(self.prompt_tokens) + output).max(Money::from_picos(1))
    }

    /// The largest output limit, up to the one wanted, that `money` pays for.
    fn affordable(&self, money: Money) -> u32 {
        if money < self.money(1) {
            return 0;
        }
        let left = money - self.prices.input.times(self.prompt_tokens);
        let each = self.prices.output.times(self.fanout.into());
        let most = left.picos().checked_div(each.picos()).and_then(|most| u32::try_from(most).ok());
        most.unwrap_or(u32::MAX).min(self.output_tokens)
    }
}

/// What is left of one money limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purse {
    /// After all that finished requests cost.
    pub left: Money,
    /// The part of `left` that open requests hold.
    pub held: Money,
}

impl Purse {
    pub fn free(&self) -> Money {
        (self.left - self.held).at_least_zero()
    }
}

/// What an account has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    pub requests: u64,
    pub tokens: u64,
    /// The whole token limit: a request above it can never fit.
    pub tpm: u64,
    pub streams: u64,
    pub balance: Purse,
    pub budget: Purse,
    pub key: Option<Purse>,
    /// Until the minute ends.
    pub reset_ms: u32,
}

impl Room {
    /// The money that one more request may hold.
    pub fn free_money(&self) -> Money {
        self.purses().map(|purse| purse.free()).min().unwrap_or_default()
    }

    fn purses(&self) -> impl Iterator<Item = Purse> {
        [self.balance, self.budget].into_iter().chain(self.key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Denial {
    Rpm {
        reset_ms: u32,
    },
    Tpm {
        reset_ms: u32,
    },
    /// The request needs more than a whole minute's tokens.
    NeverFits {
        tokens: u64,
        tpm: u64,
    },
    Streams,
    Balance,
    MonthlyBudget,
    KeyLimit,
    InflightSpend,
    /// No limit refused the request before its own [`Flaw`] did.
    Flawed,
}

impl Denial {
    pub fn status(&self) -> u16 {
        match self {
            Self::Rpm { .. } | Self::Tpm { .. } | Self::Streams | Self::InflightSpend => 429,
            Self::Balance | Self::MonthlyBudget | Self::KeyLimit => 402,
            Self::NeverFits { .. } | Self::Flawed => 400,
        }
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Rpm { .. } => "rpm",
            Self::Tpm { .. } => "tpm",
            Self::NeverFits { .. } => "request_exceeds_tpm",
            Self::Streams => "streams",
            Self::Balance => "insufficient_balance",
            Self::MonthlyBudget => "monthly_budget",
            Self::KeyLimit => "key_spend_limit",
            Self::InflightSpend => "inflight_spend",
            Self::Flawed => "invalid_request",
        }
    }

    /// None where waiting does not help.
    pub fn retry_after_ms(&self) -> Option<u32> {
        match *self {
            Self::Rpm { reset_ms } | Self::Tpm { reset_ms } => Some(reset_ms),
            Self::Streams | Self::InflightSpend => Some(BUSY_RETRY_MS),
            _ => None,
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rpm { .. } => "The limit of requests per minute is used up.",
            Self::Tpm { .. } => "Too little is left of the limit of tokens per minute for this request.",
            Self::NeverFits { tokens, tpm } => {
                return write!(
                    f,
                    "This request may use {tokens} tokens, and the limit is {tpm} tokens per minute. \
                     Shorten the prompt, or lower the output limit or n."
                );
            }
            Self::Streams => "The limit of concurrent requests is reached.",
            Self::Balance => "The balance does not cover this request. Add credit.",
            Self::MonthlyBudget => "What is left of the monthly budget does not cover this request.",
            Self::KeyLimit => "What is left of this key's spend limit does not cover this request.",
            Self::InflightSpend => {
                "Open requests hold the money that this one needs. Retry when they end, or lower the output limit."
            }
            Self::Flawed => "The request cannot be served.",
        })
    }
}

/// The admission order. Returns the output limit for each choice.
pub fn decide(needs: &Needs, room: &Room) -> Result<u32, Denial> {
    let reset_ms = room.reset_ms;
    if room.requests == 0 {
        return Err(Denial::Rpm { reset_ms });
    }
    let affordable = room.purses().map(|purse| needs.affordable(purse.left)).min().unwrap_or(0);
    let max_tokens = fit_minute(needs, room).min(affordable).max(1);
    let tokens = needs.tokens(max_tokens);
    if tokens > room.tpm {
        return Err(Denial::NeverFits { tokens, tpm: room.tpm });
    }
    if tokens > room.tokens {
        return Err(Denial::Tpm { reset_ms });
    }
    if room.streams == 0 {
        return Err(Denial::Streams);
    }
    if needs.flaw == Some(Flaw::Caps) {
        return Err(Denial::Flawed);
    }
    if needs.affordable(room.balance.left) == 0 {
        return Err(Denial::Balance);
    }
    if needs.flaw == Some(Flaw::Model) {
        return Err(Denial::Flawed);
    }
    if needs.affordable(room.budget.left) == 0 {
        return Err(Denial::MonthlyBudget);
    }
    if affordable == 0 {
        return Err(Denial::KeyLimit);
    }
    if needs.money(max_tokens) > room.free_money() {
        return Err(Denial::InflightSpend);
    }
    Ok(max_tokens)
}

/// Holding the whole default would refuse many requests of a tenant that is far below its limit.
fn fit_minute(needs: &Needs, room: &Room) -> u32 {
    if needs.explicit {
        return needs.output_tokens;
    }
    let fanout = u64::from(needs.fanout.max(1));
    let floor = DEFAULT_OUTPUT_FLOOR.min(room.tpm.saturating_sub(needs.prompt_tokens) / fanout);
    let beside_prompt = room.tokens.saturating_sub(needs.prompt_tokens);
    let share = ((room.tokens / 4).min(beside_prompt) / fanout).max(floor);
    u32::try_from(share).unwrap_or(u32::MAX).min(needs.output_tokens)
}

#[cfg(test)]
mod tests;
