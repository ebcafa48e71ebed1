//! Amounts and prices. A token costs a whole number of 10⁻¹² units, so nothing is ever rounded.

use std::{fmt, iter::Sum, ops, str::FromStr};

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::usage::Tokens;

const MONEY_PLACES: u32 = 12;
const PRICE_PLACES: u32 = 6;
/// One unit of currency a token. With 32-bit counts, no cost comes near the range of `Money`.
const MAX_PRICE_PICOS: i128 = 1_000_000_000_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidAmount {
    #[error("expected a decimal number such as \"12.50\", with a point and no other separator")]
    NotDecimal,
    #[error("the number is too large")]
    TooLarge,
    #[error("at most {0} decimal places are allowed")]
    TooPrecise(u32),
    #[error("a price is between 0 and 1000000 per million tokens")]
    PriceOutOfRange,
    #[error("the cached price may not exceed the input price")]
    CachedAboveInput,
}

fn parse_scaled(text: &str, places: u32) -> Result<i128, InvalidAmount> {
    let decimal = Decimal::from_str_exact(text).map_err(|_| InvalidAmount::NotDecimal)?.normalize();
    let missing = places.checked_sub(decimal.scale()).ok_or(InvalidAmount::TooPrecise(places))?;
    // Decimal's 96 bits are the range in both directions, so whatever parses also prints.
    let scaled = decimal.mantissa().checked_mul(10_i128.pow(missing));
    scaled.filter(|picos| picos.unsigned_abs() >> 96 == 0).ok_or(InvalidAmount::TooLarge)
}

/// Every usage record has three prices to write, so this allocates nothing.
fn write_scaled(f: &mut fmt::Formatter<'_>, value: i128, places: u32) -> fmt::Result {
    let (mut digits, mut text) = (itoa::Buffer::new(), [b'0'; 48]);
    let digits = digits.format(value.unsigned_abs()).as_bytes();
    let (end, point) = (text.len(), text.len() - places as usize - 1);
    text[end - digits.len()..].copy_from_slice(digits);
    let start = (end - digits.len()).min(point) - 1;
    text.copy_within(start + 1..=point, start);
    (text[start - 1], text[point]) = (b'-', b'.');
    let text = str::from_utf8(&text[start - usize::from(value < 0)..]).map_err(|_| fmt::Error)?;
    f.pad(text.trim_end_matches('0').trim_end_matches('.'))
}

/// An amount of the operator's currency. It crosses every API as a decimal string.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Money(i128);

impl Money {
    pub const ZERO: Self = Self(0);

    pub const fn from_picos(picos: i128) -> Self {
        Self(picos)
    }

    pub const fn from_units(units: i64) -> Self {
        Self(units as i128 * 10_i128.pow(MONEY_PLACES))
    }

    /// The amount in 10⁻¹² units.
    pub const fn picos(self) -> i128 {
        self.0
    }

    pub fn at_least_zero(self) -> Self {
        self.max(Self::ZERO)
    }
}

impl FromStr for Money {
    type Err = InvalidAmount;

    fn from_str(text: &str) -> Result<Self, InvalidAmount> {
        parse_scaled(text, MONEY_PLACES).map(Self)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_scaled(f, self.0, MONEY_PLACES)
    }
}

impl ops::Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl ops::Sub for Money {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl ops::Neg for Money {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl ops::AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl ops::SubAssign for Money {
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, ops::Add::add)
    }
}

/// A price per million tokens, with up to six decimal places.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Price(u64);

impl Price {
    pub fn from_picos_per_token(picos: i128) -> Result<Self, InvalidAmount> {
        let in_range = u64::try_from(picos).ok().filter(|_| picos <= MAX_PRICE_PICOS);
        in_range.map(Self).ok_or(InvalidAmount::PriceOutOfRange)
    }

    pub const fn picos_per_token(self) -> u64 {
        self.0
    }

    pub fn times(self, tokens: u64) -> Money {
        Money(i128::from(self.0) * i128::from(tokens))
    }
}

impl FromStr for Price {
    type Err = InvalidAmount;

    fn from_str(text: &str) -> Result<Self, InvalidAmount> {
        Self::from_picos_per_token(parse_scaled(text, PRICE_PLACES)?)
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_scaled(f, self.0.into(), PRICE_PLACES)
    }
}

macro_rules! as_decimal_text {
    ($name:ident) => {
        impl TryFrom<String> for $name {
            type Error = InvalidAmount;

            fn try_from(text: String) -> Result<Self, InvalidAmount> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(amount: $name) -> Self {
                amount.to_string()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

as_decimal_text!(Money);
as_decimal_text!(Price);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prices {
    pub input: Price,
    pub output: Price,
    /// Paid instead of `input` for prompt tokens that the engine had cached.
    pub cached: Price,
}

impl Prices {
    pub const FREE: Self = Self { input: Price(0), output: Price(0), cached: Price(0) };

    /// A request holds its prompt at the input price, which must therefore be its worst case.
    pub fn new(input: Price, output: Price, cached: Price) -> Result<Self, InvalidAmount> {
        if cached > input { Err(InvalidAmount::CachedAboveInput) } else { Ok(Self { input, output, cached }) }
    }

    pub fn cost(&self, tokens: Tokens) -> Money {
        let cached = tokens.cached.min(tokens.prompt);
        self.input.times((tokens.prompt - cached).into())
            + self.cached.times(cached.into())
            + self.output.times(tokens.completion.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn prices(input: &str, output: &str, cached: &str) -> Prices {
        Prices::new(input.parse().unwrap(), output.parse().unwrap(), cached.parse().unwrap()).unwrap()
    }

    #[test]
    fn cached_tokens_pay_the_cached_price_instead_of_the_input_price() {
        let cost = prices("10", "0", "1").cost(Tokens { prompt: 1000, cached: 900, completion: 0 });
        assert_eq!(cost.to_string(), "0.0019");
    }

    #[test]
    fn tiny_charges_add_up_exactly() {
        let one = prices("0", "0.03", "0").cost(Tokens { prompt: 0, cached: 0, completion: 1 });
        assert_eq!(std::iter::repeat_n(one, 10_000).sum::<Money>().to_string(), "0.0003");
    }

    #[test]
    fn bad_amounts_are_named() {
        for text in ["", "1,50", "1e3", "NaN", "$5", "1 000"] {
            assert_eq!(text.parse::<Money>(), Err(InvalidAmount::NotDecimal), "{text}");
        }
        assert_eq!("999999999999999999".parse::<Money>(), Err(InvalidAmount::TooLarge));
        assert_eq!("0.0000000000001".parse::<Money>(), Err(InvalidAmount::TooPrecise(12)));
        assert_eq!("0.0000001".parse::<Price>(), Err(InvalidAmount::TooPrecise(6)));
        assert_eq!("-1".parse::<Price>(), Err(InvalidAmount::PriceOutOfRange));
        assert_eq!("1000000.000001".parse::<Price>(), Err(InvalidAmount::PriceOutOfRange));
        assert_eq!(Prices::new(Price(1), Price(1), Price(2)), Err(InvalidAmount::CachedAboveInput));
        assert!(serde_json::from_str::<Money>("1.5").is_err());
    }

    #[test]
    fn amounts_print_without_padding() {
        for (text, printed) in [("100.00", "100"), ("0", "0"), ("-0.50", "-0.5"), ("1.000000000000000", "1")]
        {
            assert_eq!(text.parse::<Money>().unwrap().to_string(), printed);
        }
    }

    proptest! {
        #[test]
        fn printing_and_parsing_lose_nothing(picos in -(1_i128 << 95)..1 << 95) {
            prop_assert_eq!(Money(picos).to_string().parse(), Ok(Money(picos)));
        }
    }
}
