use std::collections::HashMap;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;

/// A step takes 1 ms, and 1 ms more for each prompt token.
fn batcher(kv_tokens: u64, max_num_seqs: u32, max_num_batched_tokens: u32) -> Batcher {
    let cost_ms = Work { step: 1.0, prefill_token: 1.0, ..Work::default() };
    let timing = Timing {
        kv_tokens,
        max_model_len: 256,
        max_num_seqs,
        max_num_batched_tokens,
        cost_ms,
        ..Timing::h100()
    };
    Batcher::new(timing).unwrap()
}

fn submit(
    batcher: &mut Batcher,
    salt: &str,
    prompt_tokens: usize,
    output_tokens: u64,
    priority: i32,
) -> SequenceId {
    batcher.submit(Order { prompt: &vec![7; prompt_tokens], salt: Some(salt), output_tokens, priority })
}

fn step(batcher: &mut Batcher) -> Option<(u128, Vec<Token>)> {
    let (took, mut tokens) = (batcher.begin_step()?, Vec::new());
    batcher.end_step(|token| tokens.push(token));
    Some(((took.as_secs_f64() * 1000.0).round() as u128, tokens))
}

/// The last token of each sequence, in the order of ending.
fn finish(batcher: &mut Batcher) -> Vec<Token> {
    std::iter::from_fn(|| step(batcher))
        .flat_map(|(_, tokens)| tokens)
        .filter(|token| token.is_last)
        .collect()
}

#[test]
fn a_long_prompt_joins_in_chunks_while_the_others_keep_decoding() {
    let mut batcher = batcher(1024, 8, 64);
    submit(&mut batcher, "a", 10, 5, 0);
    step(&mut batcher);
    submit(&mut batcher, "b", 100, 2, 0);
    let steps: Vec<_> =
        std::iter::from_fn(|| step(&mut batcher)).map(|(ms, tokens)| (ms, tokens.len())).collect();
    assert_eq!(steps, [(64, 1), (38, 2), (1, 2), (1, 1)]);
}

#[test]
fn the_queue_is_served_by_priority_and_then_by_arrival() {
    let mut batcher = batcher(1024, 1, 64);
    let ids = [2, 1, 2, 0].map(|priority| submit(&mut batcher, "a", 10, 2, priority));
    step(&mut batcher);
    assert_eq!((batcher.gauges().running, batcher.gauges().waiting), (1, 3));
    let order: Vec<_> = finish(&mut batcher).iter().map(|token| token.sequence).collect();
    assert_eq!(order, [ids[3], ids[1], ids[0], ids[2]]);
}

#[test]
fn a_full_cache_preempts_the_lowest_priority_which_is_computed_again() {
    let mut batcher = batcher(256, 8, 256);
    let low = submit(&mut batcher, "a", 100, 100, 2);
    step(&mut batcher);
    let high = submit(&mut batcher, "b", 100, 100, 0);
    let steps: Vec<_> = std::iter::from_fn(|| step(&mut batcher)).collect();
    let ended = steps.iter().flat_map(|(_, tokens)| tokens).filter(|token| token.is_last);
    assert_eq!(
        ended.map(|token| (token.sequence, token.cached_tokens)).collect::<Vec<_>>(),
        [(high, 0), (low, 0)]
    );
    assert_eq!(batcher.gauges().preemptions, 1);
    // It had 129 tokens, and the other's growth left one block of its prompt in the cache.
    assert_eq!(
        steps.iter().map(|(ms, _)| ms - 1).filter(|&prefill| prefill > 0).collect::<Vec<_>>(),
        [100, 97]
    );
}

#[test]
fn only_the_same_salt_hits_until_the_least_recent_prompt_is_evicted() {
    let mut batcher = batcher(256, 8, 256);
    let hits = ["a", "b", "a", "c", "a", "b"].map(|salt| {
        submit(&mut batcher, salt, 97, 1, 0);
        finish(&mut batcher)[0].cached_tokens
    });
    assert_eq!(hits, [0, 0, 96, 0, 96, 32]);
}

#[test]
fn running_sequences_share_their_prefix() {
    let mut batcher = batcher(256, 8, 256);
    for _ in 0..4 {
        submit(&mut batcher, "a", 130, 20, 0);
        step(&mut batcher);
    }
    assert_eq!(batcher.gauges(), Gauges { running: 4, waiting: 0, kv_usage: 1.0, preemptions: 0 });
}

#[test]
fn under_any_load_every_token_comes_and_every_block_returns() {
    let mut preemptions = 0;
    for seed in 0..100 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut batcher =
            batcher(random.random_range(256..1000), random.random_range(1..16), random.random_range(16..300));
        let mut owed = HashMap::new();
        for turn in 0.. {
            if turn < 300 && random.random_ratio(1, 5) {
                let (salt, output) =
                    (["a", "b", "c"][random.random_range(..3_usize)], random.random_range(1..100));
                let id = submit(
                    &mut batcher,
                    salt,
                    random.random_range(1..150),
                    output,
                    random.random_range(0..3),
                );
                owed.insert(id, output);
            }
            let is_busy = batcher.begin_step().is_some();
            if let Some(&id) = owed.keys().max().filter(|_| random.random_ratio(1, 50)) {
                batcher.abort(id);
                owed.remove(&id);
            }
            batcher.end_step(|token| {
                let left = owed.remove(&token.sequence).unwrap() - 1;
                assert_eq!(token.is_last, left == 0);
                owed.extend((left > 0).then_some((token.sequence, left)));
            });
            if turn >= 300 && !is_busy {
                break;
            }
        }
        preemptions += batcher.gauges().preemptions;
        assert_eq!((owed.len(), batcher.gauges().kv_usage), (0, 0.0), "seed {seed}");
    }
    assert!(preemptions > 100);
}
