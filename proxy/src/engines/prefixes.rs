//! Which prefix of a prompt decides its engine, in a trust group too large for one.
//!
//! All of a group's prompts may start with one system prompt, and all of a conversation's with its first turn. The
//! key that keeps a conversation together and the group apart lies just past the point where prompts branch.
//! That point is learnt from hashes of prefixes, keyed for each group. They never leave this table, and what they
//! teach is the same on every proxy, so proxies need not share them.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::rendezvous::Affinity;
use crate::request::PromptText;

const SLOTS: usize = 1 << 18;
/// Prefixes end here, at each half as much again, and with each of the first messages.
const FIRST_BYTES: usize = 512;
const MAX_BYTES: usize = 1 << 20;
/// A prefix branches once this many different ones have followed it.
const BRANCHES: u64 = 8;
/// It is too busy for one engine from this percentage of an engine's share of the group, until it falls to the next.
const BUSY_FROM: u64 = 125;
const BUSY_UNTIL: u64 = 90;
const HALF_LIFE_MS: u64 = 300_000;
const MAX_VISITS: u64 = (1 << 24) - 1;
const EPOCHS: u64 = 1 << 11;

/// Workers overwrite each other's updates now and then. That loses a count, and nothing more.
pub struct Prefixes(LazyLock<Box<[AtomicU64]>>);

/// One prefix, packed into a slot.
#[derive(Clone, Copy, Default)]
struct Node {
    tag: u64,
    visits: u64,
    branches: u64,
    is_busy: bool,
}

impl Node {
    fn unpack(slot: u64, epoch: u64) -> Self {
        let halvings = epoch.wrapping_sub(slot) % EPOCHS;
        let visits = (slot >> 16 & MAX_VISITS) >> halvings.min(63);
        Self { tag: slot >> 40, visits, branches: slot >> 12 & 15, is_busy: slot & EPOCHS != 0 }
    }

    fn pack(self, epoch: u64) -> u64 {
        let flag = if self.is_busy { EPOCHS } else { 0 };
        self.tag << 40
            | self.visits.min(MAX_VISITS) << 16
            | self.branches.min(BRANCHES) << 12
            | flag
            | (epoch % EPOCHS)
    }
}

/// The empty prefix first, and the whole prompt last.
fn hashes(secret: u64, prompt: &PromptText<'_>) -> SmallVec<[u64; 32]> {
    let text = &prompt.text[..prompt.text.len().min(MAX_BYTES)];
    let steps = std::iter::successors(Some(FIRST_BYTES), |bytes| Some(bytes + bytes / 2));
    let mut ends: SmallVec<[usize; 32]> = steps.take_while(|&end| end < text.len()).collect();
    ends.extend(prompt.message_ends().filter(|&end| end < text.len()));
    ends.sort_unstable();
    ends.dedup();
    let (mut hashes, mut start) = (SmallVec::from_elem(secret, 1), 0);
    for end in ends.into_iter().chain([text.len()]) {
        hashes.push(xxh3_64_with_seed(&text[start..end], hashes[hashes.len() - 1]));
        start = end;
    }
    hashes
}

impl Prefixes {
    pub fn new() -> Self {
        Self(LazyLock::new(|| (0..SLOTS).map(|_| AtomicU64::new(0)).collect()))
    }

    /// Learns from one prompt of the group that `secret` stands for, and says where it belongs.
    pub fn visit(&self, secret: u64, prompt: &PromptText<'_>, engines: u64, now_ms: u64) -> Affinity {
        let (hashes, epoch) = (hashes(secret, prompt), now_ms / HALF_LIFE_MS);
        // A prompt's own end is no prefix of anything yet, and every request has a new one.
        let (whole, prefixes) = (hashes[hashes.len() - 1], &hashes[..hashes.len() - 1]);
        let slot = |hash: u64| &self.0[hash as usize % SLOTS];
        let read = |hash: u64| Node::unpack(slot(hash).load(Relaxed), epoch);
        let known = prefixes.iter().take_while(|&&hash| read(hash).tag == hash >> 40).count();

        let (mut key, mut spill_key, mut group_visits) = (hashes[1], hashes[1], None);
        for (depth, &hash) in prefixes.iter().enumerate() {
            let mut node = read(hash);
            if node.tag != hash >> 40 {
                if node.visits > 1 {
                    // Another prefix is in use here. It gives way only if this one is used more.
                    slot(hash).store(Node { visits: node.visits - 1, ..node }.pack(epoch), Relaxed);
                    continue;
                }
                node = Node { tag: hash >> 40, ..Node::default() };
            }
            node.visits += 1;
            node.branches += u64::from(depth + 1 == known && known < prefixes.len());
            let (all, least) =
                (*group_visits.get_or_insert(node.visits), if node.is_busy { BUSY_UNTIL } else { BUSY_FROM });
            node.is_busy = node.visits >= BRANCHES && node.visits * engines * 100 >= all * least;
            slot(hash).store(node.pack(epoch), Relaxed);
            match (node.branches >= BRANCHES, node.is_busy) {
                (true, true) => (key, spill_key) = (hashes[depth + 1], hashes[depth + 1]),
                (true, false) => spill_key = hashes[depth + 1],
                // One engine may not hold all of these requests, and any other will soon have their prefix.
                (false, true) if depth > 0 => spill_key = whole,
                (false, _) => {}
            }
        }
        Affinity { key, spill_key, pin: None }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use saltgate_core::catalog::Endpoint;
    use serde_json::json;

    use super::*;
    use crate::request::Request;

    fn text(seed: usize, bytes: usize) -> String {
        format!("{seed:07} ").repeat(bytes / 8)
    }

    fn visit(table: &Prefixes, secret: u64, messages: &[String]) -> Affinity {
        let messages: Vec<_> = messages.iter().map(|text| json!({"role": "user", "content": text})).collect();
        // What precedes the prompt in the body must not matter.
        let body = json!({"temperature": 1.0 / messages.len() as f64, "model": "m", "messages": messages});
        let request = Request::parse(Endpoint::Chat, body.to_string().into()).unwrap();
        table.visit(secret, &request.prompt_text(), 8, 0)
    }

    /// The key of each of three turns, after a system prompt that all share.
    fn converse(table: &Prefixes, number: usize) -> Vec<u64> {
        let mut messages = vec![text(0, 5_000)];
        let turn = |turn| {
            messages.extend([text(number * 10 + turn, 80), text(number * 10 + turn + 5, 3_000)]);
            visit(table, 1, &messages[..messages.len() - 1]).key
        };
        (1..4).map(turn).collect()
    }

    #[test]
    fn two_proxies_learn_to_part_conversations_and_keep_each_together() {
        let proxies = [Prefixes::new(), Prefixes::new()];
        let early: HashSet<_> = (1..7).flat_map(|number| converse(&proxies[0], number)).collect();
        assert_eq!(early.len(), 1, "a few conversations stay with their system prompt");
        (7..40).for_each(|number| drop(converse(&proxies[number % 2], number)));

        let mut keys = HashSet::new();
        for number in 40..60 {
            let turns: HashSet<_> = proxies.iter().flat_map(|table| converse(table, number)).collect();
            assert_eq!(turns.len(), 1);
            keys.extend(turns);
        }
        assert_eq!(keys.len(), 20);
    }

    #[test]
    fn a_document_that_is_one_of_many_keeps_all_its_questions() {
        let table = Prefixes::new();
        let mut keys = vec![HashSet::new(); 20];
        for question in 0..2_000 {
            let prompt = text(question % 20, 4_000) + &text(100 + question, 4_000);
            keys[question % 20].insert(visit(&table, 1, &[prompt]).key);
        }
        assert!(keys.iter().all(|keys| keys.len() == 1));
        assert_eq!(keys.iter().flatten().collect::<HashSet<_>>().len(), 20);
    }

    #[test]
    fn short_questions_after_one_prefix_have_one_home_and_spill_everywhere() {
        let table = Prefixes::new();
        let visits: Vec<_> =
            (1..=50).map(|question| visit(&table, 1, &[text(0, 4_000), text(question, 40)])).collect();
        assert_eq!(visits.iter().map(|visit| visit.key).collect::<HashSet<_>>().len(), 1);
        assert_eq!(visits[10..].iter().map(|visit| visit.spill_key).collect::<HashSet<_>>().len(), 40);
    }

    #[test]
    fn one_prompt_has_another_key_in_another_group() {
        let (table, prompt) = (Prefixes::new(), [text(0, 4_000)]);
        assert_ne!(visit(&table, 1, &prompt).key, visit(&table, 2, &prompt).key);
    }
}
