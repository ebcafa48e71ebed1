//! The KV cache's blocks. A prompt's whole blocks are shared by key, and outlive their sequence until
//! their room is needed, the least recently used first.

use std::collections::BTreeMap;

use foldhash::HashMap;

/// What one sequence holds.
#[derive(Default)]
pub struct Blocks {
    /// The blocks of its first so many keys.
    pub shared: usize,
    own: usize,
}

impl Blocks {
    pub fn len(&self) -> usize {
        self.shared + self.own
    }
}

enum Use {
    Held { holders: usize },
    Idle { since: u64 },
}

pub struct Pool {
    size: usize,
    empty: usize,
    keyed: HashMap<u64, Use>,
    /// Keys, by when they were let go.
    idle: BTreeMap<u64, u64>,
    releases: u64,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { size, empty: size, keyed: HashMap::default(), idle: BTreeMap::new(), releases: 0 }
    }

    fn available(&self) -> usize {
        self.empty + self.idle.len()
    }

    pub fn usage(&self) -> f64 {
        (self.size - self.available()) as f64 / self.size as f64
    }

    /// Takes `count` blocks or none, the first of them from the cache as far as it has `keys`.
    pub fn take(&mut self, keys: &[u64], count: usize) -> Option<Blocks> {
        let hits = || keys.iter().map_while(|key| self.keyed.get(key));
        let (shared, held) = (hits().count(), hits().filter(|hit| matches!(hit, Use::Held { .. })).count());
        if count - held > self.available() {
            return None;
        }
        keys[..shared].iter().for_each(|&key| self.hold(key));
        let mut blocks = Blocks { shared, own: 0 };
        while blocks.len() < count && self.grow(&mut blocks) {}
        Some(blocks)
    }

    /// Whether there was a block to add.
    pub fn grow(&mut self, blocks: &mut Blocks) -> bool {
        if self.empty > 0 {
            self.empty -= 1;
        } else if let Some((_, key)) = self.idle.pop_first() {
            self.keyed.remove(&key);
        } else {
            return false;
        }
        blocks.own += 1;
        true
    }

    /// The blocks of `keys` are computed, so others may use them.
    pub fn share(&mut self, blocks: &mut Blocks, keys: &[u64]) {
        for &key in keys.iter().skip(blocks.shared) {
            // Another sequence computed the same block meanwhile, so this copy is spare.
            self.empty += usize::from(self.keyed.contains_key(&key));
            self.hold(key);
            (blocks.shared, blocks.own) = (blocks.shared + 1, blocks.own - 1);
        }
    }

    fn hold(&mut self, key: u64) {
        let block = self.keyed.entry(key).or_insert(Use::Held { holders: 0 });
        *block = match *block {
            Use::Held { holders } => Use::Held { holders: holders + 1 },
            Use::Idle { since } => {
                self.idle.remove(&since);
                Use::Held { holders: 1 }
            }
        };
    }

    pub fn release(&mut self, blocks: &mut Blocks, keys: &[u64]) {
        let Blocks { shared, own } = std::mem::take(blocks);
        self.empty += own;
        // A block is useless without those before it, so the end of a prompt must be the first to go.
        for key in keys[..shared].iter().rev() {
            match self.keyed.get_mut(key) {
                Some(Use::Held { holders: holders @ 2.. }) => *holders -= 1,
                Some(block) => {
                    self.releases += 1;
                    self.idle.insert(self.releases, *key);
                    *block = Use::Idle { since: self.releases };
                }
                None => unreachable!("a held block is never evicted"),
            }
        }
    }
}
