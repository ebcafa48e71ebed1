//! The prefix cache: which blocks of which prompts the engine has seen under which salt.

use std::collections::BTreeMap;

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub const BLOCK_TOKENS: usize = 32;

/// What one prompt found in the cache, and what it added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheUse {
    pub cached_tokens: u64,
    pub created_tokens: u64,
}

pub struct PrefixCache {
    capacity_blocks: usize,
    last_use: HashMap<u64, u64>,
    by_last_use: BTreeMap<u64, u64>,
    uses: u64,
}

impl PrefixCache {
    pub fn new(capacity_tokens: u32) -> Self {
        Self {
            capacity_blocks: capacity_tokens as usize / BLOCK_TOKENS,
            last_use: HashMap::default(),
            by_last_use: BTreeMap::new(),
            uses: 0,
        }
    }

    /// Looks the prompt up, then stores its whole blocks.
    pub fn prefill(&mut self, salt: Option<&str>, tokens: &[u32]) -> CacheUse {
        let blocks = block_keys(salt, tokens);
        let known = blocks.iter().take_while(|key| self.last_use.contains_key(key)).count();
        // A block is useless without those before it, so the end of a prompt must be the first to go.
        for &key in blocks.iter().rev() {
            self.touch(key);
        }
        // The last token is always computed: its logits give the first token of the reply.
        let usable = known.min(tokens.len().saturating_sub(1) / BLOCK_TOKENS);
        CacheUse {
            cached_tokens: (usable * BLOCK_TOKENS) as u64,
            created_tokens: ((blocks.len() - known) * BLOCK_TOKENS) as u64,
        }
    }

    fn touch(&mut self, key: u64) {
        self.uses += 1;
        if let Some(earlier) = self.last_use.insert(key, self.uses) {
            self.by_last_use.remove(&earlier);
        }
        self.by_last_use.insert(self.uses, key);
        if self.last_use.len() > self.capacity_blocks
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.last_use.remove(&oldest);
        }
    }
}

/// Each whole block's key, which stands for the salt and all that precedes the block too.
pub fn block_keys(salt: Option<&str>, tokens: &[u32]) -> Vec<u64> {
    let mut key = salt.map_or(0, |salt| xxh3_64(salt.as_bytes()));
    let mut bytes = [[0; 4]; BLOCK_TOKENS];
    let mut keys = Vec::with_capacity(tokens.len() / BLOCK_TOKENS);
    for block in tokens.chunks_exact(BLOCK_TOKENS) {
        for (slot, token) in bytes.iter_mut().zip(block) {
            *slot = token.to_le_bytes();
        }
        key = xxh3_64_with_seed(bytes.as_flattened(), key);
        keys.push(key);
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prompt(first: u32, length: u32) -> Vec<u32> {
        (first..first + length).collect()
    }

    #[test]
    fn only_the_same_salt_hits() {
        let mut cache = PrefixCache::new(1024);
        let hits = [Some("a"), Some("b"), None, Some("a"), None]
            .map(|salt| cache.prefill(salt, &prompt(0, 70)).cached_tokens);
        assert_eq!(hits, [0, 0, 0, 64, 64]);
    }

    #[test]
    fn a_block_hits_only_after_the_same_beginning() {
        let mut cache = PrefixCache::new(1024);
        let mut tokens = prompt(0, 100);
        cache.prefill(None, &tokens);
        tokens[40] = 999;
        assert_eq!(cache.prefill(None, &tokens), CacheUse { cached_tokens: 32, created_tokens: 64 });
    }

    #[test]
    fn the_last_token_is_never_cached() {
        let mut cache = PrefixCache::new(1024);
        cache.prefill(None, &prompt(0, 64));
        assert_eq!(cache.prefill(None, &prompt(0, 64)).cached_tokens, 32);
    }

    #[test]
    fn the_end_of_the_least_recent_prompt_is_evicted_first() {
        let mut cache = PrefixCache::new(4 * 32);
        cache.prefill(None, &prompt(0, 65));
        cache.prefill(None, &prompt(1000, 65));
        cache.prefill(None, &prompt(0, 65));
        cache.prefill(None, &prompt(2000, 33));
        assert_eq!(cache.prefill(None, &prompt(0, 65)).cached_tokens, 64);
        assert_eq!(cache.prefill(None, &prompt(1000, 65)).cached_tokens, 32);
    }
}
