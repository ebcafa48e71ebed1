use proptest::prelude::*;

use super::*;

fn purse(left: &str, held: &str) -> Purse {
    Purse { left: left.parse().unwrap(), held: held.parse().unwrap() }
}

fn roomy() -> Room {
    let plenty = purse("1000000", "0");
    let (requests, tokens, tpm, streams) = (100, 1_000_000, 1_000_000, 10);
    Room { requests, tokens, tpm, streams, balance: plenty, budget: plenty, key: None, reset_ms: 12_000 }
}

/// A prompt that costs 1, and 0.002 for each output token.
fn needs(output_tokens: u32) -> Needs {
    let prices = Prices::new("1000".parse().unwrap(), "2000".parse().unwrap(), "0".parse().unwrap()).unwrap();
    Needs { prompt_tokens: 1000, fanout: 1, output_tokens, explicit: true, prices, flaw: None }
}

#[test]
fn the_output_limit_is_what_the_balance_affords() {
    for (balance, fanout, wanted, expected) in [
        ("10", 1, 8192, Ok(4500)),
        ("10", 4, 8192, Ok(1125)),
        ("10", 1, 256, Ok(256)),
        ("10", 1, 2048, Ok(2048)),
        ("1.002", 1, 8192, Ok(1)),
        ("1.001", 1, 8192, Err(Denial::Balance)),
        ("0.5", 1, 8192, Err(Denial::Balance)),
    ] {
        let room = Room { balance: purse(balance, "0"), ..roomy() };
        assert_eq!(
            decide(&Needs { fanout, ..needs(wanted) }, &room),
            expected,
            "{balance} {fanout} {wanted}"
        );
    }
}

#[test]
fn other_requests_holds_refuse_and_never_shorten() {
    let room = Room { balance: purse("10", "7.1"), ..roomy() };
    assert_eq!(decide(&needs(1000), &room), Err(Denial::InflightSpend));
    assert_eq!(decide(&needs(950), &room), Ok(950));
}

#[test]
fn the_budget_and_the_key_limit_clamp_like_the_balance() {
    assert_eq!(decide(&needs(8192), &Room { budget: purse("3", "0"), ..roomy() }), Ok(1000));
    assert_eq!(decide(&needs(8192), &Room { key: Some(purse("2", "0")), ..roomy() }), Ok(500));
}

#[test]
fn a_default_output_limit_is_lowered_to_fit_the_minute() {
    for (tpm, left, prompt_tokens, fanout, expected) in [
        (1_000_000, 1_000_000, 30, 1, Ok(8192)),
        (20_000, 20_000, 30, 1, Ok(5000)),
        (20_000, 20_000, 30, 2, Ok(2500)),
        (20_000, 20_000, 19_000, 1, Ok(1000)),
        (500, 500, 30, 1, Ok(256)),
        (200, 200, 30, 1, Ok(170)),
        (500, 280, 30, 1, Err(Denial::Tpm { reset_ms: 12_000 })),
        (500, 500, 500, 1, Err(Denial::NeverFits { tokens: 501, tpm: 500 })),
    ] {
        let needs = Needs { prompt_tokens, fanout, explicit: false, ..needs(8192) };
        assert_eq!(decide(&needs, &Room { tpm, tokens: left, ..roomy() }), expected, "{tpm} {left}");
    }
}

#[test]
fn a_named_output_limit_is_never_lowered_for_the_minute() {
    let room = Room { tpm: 2000, tokens: 1500, ..roomy() };
    assert_eq!(decide(&needs(500), &room), Ok(500));
    assert_eq!(decide(&needs(501), &room), Err(Denial::Tpm { reset_ms: 12_000 }));
    assert_eq!(decide(&needs(1001), &room), Err(Denial::NeverFits { tokens: 2001, tpm: 2000 }));
}

#[test]
fn refusals_come_in_the_admission_order() {
    let (empty, full) = (purse("0", "0"), roomy());
    let mut room = Room { requests: 0, tokens: 0, streams: 0, balance: empty, budget: empty, ..full };
    room.key = Some(empty);
    let code = |needs, room: &Room| decide(&needs, room).unwrap_err().code();
    let (caps, model) = (Needs::flawed(Flaw::Caps), Needs::flawed(Flaw::Model));

    assert_eq!(code(caps, &room), "rpm");
    room.requests = 1;
    assert_eq!(code(caps, &room), "tpm");
    room.tokens = full.tokens;
    assert_eq!(code(caps, &room), "streams");
    room.streams = 1;
    assert_eq!(code(caps, &room), "invalid_request");
    assert_eq!(code(model, &room), "insufficient_balance");
    room.balance = full.balance;
    assert_eq!(code(model, &room), "invalid_request");
    assert_eq!(code(needs(10), &room), "monthly_budget");
    room.budget = full.budget;
    assert_eq!(code(needs(10), &room), "key_spend_limit");
}

#[test]
fn a_free_model_needs_a_balance_but_no_more() {
    let free = Needs { prices: Prices::default(), ..needs(100) };
    assert_eq!(decide(&free, &Room { balance: purse("0", "0"), ..roomy() }), Err(Denial::Balance));
    assert_eq!(decide(&free, &Room { balance: purse("0.01", "0"), ..roomy() }), Ok(100));
}

proptest! {
    #[test]
    fn whatever_is_admitted_fits(
        prompt_tokens in 0..5000_u64, fanout in 1..9_u32, wanted in 1..9000_u32, explicit: bool,
        tpm in 1..50_000_u64, used in 0..50_000_u64, left in -5..40_i64, held in 0..20_i64,
    ) {
        let needs = Needs { prompt_tokens, fanout, explicit, ..needs(wanted) };
        let balance = Purse { left: Money::from_units(left), held: Money::from_units(held) };
        let room = Room { tpm, tokens: tpm.saturating_sub(used), balance, ..roomy() };
        if let Ok(max_tokens) = decide(&needs, &room) {
            prop_assert!((1..=wanted).contains(&max_tokens));
            prop_assert!(needs.tokens(max_tokens) <= room.tokens);
            prop_assert!(needs.money(max_tokens) + balance.held <= balance.left);
        }
    }
}
