//! Postgres's binary NUMERIC, to and from a count of 10⁻¹² units. The whole range of `i128` is
//! exact, which a 96-bit decimal is not.
//!
//! The format is four 16-bit words (digit count, weight of the first digit, sign, decimal places
//! to show), then digits in base 10,000.

use bytes::{BufMut, BytesMut};

const BASE: u128 = 10_000;
/// Twelve decimal places.
const FRACTION_DIGITS: i32 = 3;
const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;

pub(super) fn encode(picos: i128, out: &mut BytesMut) {
    // Least significant first. 10,000¹⁰ is above any `u128`.
    let mut digits = [0_u16; 10];
    let (mut rest, mut end) = (picos.unsigned_abs(), 0);
    while rest > 0 {
        digits[end] = (rest % BASE) as u16;
        rest /= BASE;
        end += 1;
    }
    let start = digits[..end].iter().take_while(|&&digit| digit == 0).count();
    let last_zeros = [10, 100, 1000].iter().filter(|&&unit| digits[start] % unit == 0).count();
    let places = if end == 0 { 0 } else { 12_usize.saturating_sub(4 * start + last_zeros) };
    out.put_u16((end - start) as u16);
    out.put_i16(if end == 0 { 0 } else { (end as i32 - 1 - FRACTION_DIGITS) as i16 });
    out.put_u16(if picos < 0 { NEGATIVE } else { POSITIVE });
    out.put_u16(places as u16);
    digits[start..end].iter().rev().for_each(|&digit| out.put_u16(digit));
}

/// None unless the value is a whole number of 10⁻¹² units that fits.
pub(super) fn decode(raw: &[u8]) -> Option<i128> {
    let mut words = raw.as_chunks().0.iter().map(|&word| u16::from_be_bytes(word));
    let (_count, weight, sign, _places) = (words.next()?, words.next()?, words.next()?, words.next()?);
    let mut picos = 0_i128;
    for (index, digit) in (0..).zip(words).filter(|&(_, digit)| digit != 0) {
        let exponent = u32::try_from(i32::from(weight.cast_signed()) + FRACTION_DIGITS - index).ok()?;
        picos = picos.checked_add((BASE as i128).checked_pow(exponent)?.checked_mul(digit.into())?)?;
    }
    match sign {
        POSITIVE => Some(picos),
        NEGATIVE => Some(-picos),
        _ => None,
    }
}
