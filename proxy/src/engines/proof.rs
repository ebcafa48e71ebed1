//! The proof that an engine keeps one salt's prompt cache from another's.

use std::sync::Arc;

use bytes::Bytes;
use rand::seq::IndexedRandom;
use saltgate_core::{
    catalog::{Class, Endpoint},
    gauges,
    salt::Salt,
};
use saltgate_tokens::Tokenizer;
use serde::Deserialize;
use serde_json::json;

use super::{
    probe::{self, Probe},
    problem::Problem,
    standing::Proven,
};
use crate::{
    catalog::Served,
    request::{Request, Stamp},
};

/// A prompt must span whole cache blocks, which have 16 to 128 tokens in most models and about 2,000 in
/// hybrid ones. The longer prompts are tried only after a miss.
pub const PROMPT_TOKENS: [u64; 3] = [320, 1_280, 5_120];
/// Room for the reply, and for an engine that counts a little more than the gateway.
const CONTEXT_MARGIN_TOKENS: u64 = 8;
/// Ahead of every tier, so that a queue does not read as a fault.
const PRIORITY: i32 = i32::MIN;
/// Each is one token in common vocabularies.
const WORDS: [&str; 16] = [
    "red", "blue", "green", "black", "north", "south", "east", "west", "river", "stone", "field", "house",
    "light", "water", "night", "day",
];

#[derive(Deserialize)]
struct Reply {
    usage: Usage,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
}

/// An engine, and one of its pool's models to try it with: the cache is the engine's, whichever model fills it.
pub struct Subject<'a> {
    probe: &'a Probe,
    served: &'a Served,
    room_tokens: u64,
}

impl<'a> Subject<'a> {
    pub async fn choose(probe: &'a Probe, models: &'a [Arc<Served>]) -> Result<Self, Problem> {
        let bases = Vec::from_iter(models.iter().filter(|served| served.model.adapter.is_none()));
        let first = bases.first().ok_or(Problem::NoModel)?.model.name.clone();
        let listing = probe.listing().await?;
        let listed = |served: &Served| listing.iter().find(|listed| *listed.id == *served.model.name);
        let (served, listed) = (bases.into_iter().filter_map(|served| Some((served, listed(served)?))))
            .min_by_key(|(served, _)| !served.tokenizer.has_chat_template())
            .ok_or(Problem::NotServed(first))?;
        let context = listed.max_model_len.unwrap_or(served.model.context_tokens.into());
        Ok(Self { probe, served, room_tokens: context.saturating_sub(CONTEXT_MARGIN_TOKENS) })
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        let chat = self.served.tokenizer.has_chat_template();
        Endpoint::GENERATING.into_iter().filter(|&endpoint| chat || endpoint != Endpoint::Chat).collect()
    }

    pub fn fresh_request(&self, endpoint: Endpoint, tokens: u64) -> Result<Request, Problem> {
        fresh_request(endpoint, &self.served.tokenizer, tokens.min(self.room_tokens))
    }

    /// Sends the request as a tenant's is sent, and returns the cached tokens that the engine reports.
    pub fn send(
        &self,
        request: &Request,
        salt: &Salt,
    ) -> impl Future<Output = Result<Option<u64>, Problem>> + use<'a> {
        let (mut body, path, probe) = (Vec::new(), request.endpoint().path(), self.probe);
        let stamp = Stamp { model: &self.served.model.name, max_tokens: 1, salt, priority: PRIORITY };
        request.write_upstream(&stamp, &mut body);
        async move {
            let reply: Reply = probe::parse(path, &probe.post(path, body).await?)?;
            Ok(reply.usage.prompt_tokens_details.and_then(|details| details.cached_tokens))
        }
    }

    /// An embedding's reply never says what was cached, so no trial could show that salts are kept apart.
    async fn prove_uncached(&self) -> Result<(), Problem> {
        self.send(&self.fresh_request(Endpoint::Embeddings, PROMPT_TOKENS[0] / 10)?, &Salt::random()).await?;
        let metrics = self.probe.get("/metrics").await?;
        gauges::has_no_prefix_cache(&String::from_utf8_lossy(&metrics))
            .then_some(())
            .ok_or(Problem::CachesEmbeddings)
    }

    async fn prove(&self, endpoint: Endpoint) -> Result<(), Problem> {
        for tokens in PROMPT_TOKENS {
            let request = self.fresh_request(endpoint, tokens)?;
            match trial(endpoint, |salt| self.send(&request, salt)).await {
                Err(Problem::NoHit(_)) => {}
                verdict => return verdict,
            }
        }
        Err(Problem::NoHit(endpoint))
    }
}

pub async fn prove(probe: Probe, models: Vec<Arc<Served>>) -> Result<Proven, Problem> {
    let subject = Subject::choose(&probe, &models).await?;
    if subject.served.model.class == Class::Embedding {
        return subject.prove_uncached().await.map(|()| Proven { address: probe.address, chat: false });
    }
    let endpoints = subject.endpoints();
    for &endpoint in &endpoints {
        subject.prove(endpoint).await?;
    }
    Ok(Proven { address: probe.address, chat: endpoints.contains(&Endpoint::Chat) })
}

/// Sends one prompt under salts A, B, A and C. Only the repeat may hit.
///
/// Without C, a shared cache would pass if it lost the prompt between A and B, and so would two shared
/// caches behind one address that take turns.
async fn trial<F>(endpoint: Endpoint, mut cached_tokens: impl FnMut(&Salt) -> F) -> Result<(), Problem>
where
    F: Future<Output = Result<Option<u64>, Problem>>,
{
    let [a, b, c] = std::array::from_fn(|_| Salt::random());
    for (salt, is_repeat) in [(&a, false), (&b, false), (&a, true), (&c, false)] {
        match (cached_tokens(salt).await?, is_repeat) {
            (None | Some(0), false) | (Some(1..), true) => {}
            (Some(1..), false) => return Err(Problem::SharedCache(endpoint)),
            (Some(0), true) => return Err(Problem::NoHit(endpoint)),
            (None, true) => return Err(Problem::NoDetails(endpoint)),
        }
    }
    Ok(())
}

/// A prompt that no engine has seen, of at most `most_tokens`, parsed as a tenant's request is.
fn fresh_request(endpoint: Endpoint, tokenizer: &Tokenizer, most_tokens: u64) -> Result<Request, Problem> {
    let (mut rng, mut words) = (rand::rng(), most_tokens);
    while words > 0 {
        let text = (0..words).filter_map(|_| WORDS.choose(&mut rng).copied()).collect::<Vec<_>>().join(" ");
        let body = match endpoint {
            Endpoint::Chat => json!({"model": "proof", "messages": [{"role": "user", "content": text}]}),
            Endpoint::Embeddings => json!({"model": "proof", "input": text}),
            _ => json!({"model": "proof", "prompt": text}),
        };
        let Ok(request) = Request::parse(endpoint, Bytes::from(body.to_string())) else { break };
        let Ok(size) = request.count(tokenizer) else { break };
        if size.total <= most_tokens {
            return Ok(request);
        }
        words = words * most_tokens / size.total;
    }
    Err(Problem::NoPrompt(endpoint))
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, future::ready};

    use futures_util::FutureExt;

    use super::*;

    /// The verdict on an engine that caches under `key(salt, number of the request)`.
    fn verdict(key: impl Fn(&str, usize) -> String) -> Result<(), Problem> {
        let (mut cache, mut number) = (HashSet::new(), 0);
        let engine = |salt: &Salt| {
            number += 1;
            ready(Ok(Some(if cache.insert(key(salt.expose(), number)) { 0 } else { 288 })))
        };
        trial(Endpoint::Chat, engine).now_or_never().unwrap()
    }

    #[test]
    fn only_a_cache_that_is_keyed_by_salt_passes() {
        let shared = Err(Problem::SharedCache(Endpoint::Chat));
        assert_eq!(verdict(|salt, _| salt.to_owned()), Ok(()));
        assert_eq!(verdict(|_, _| String::new()), shared);
        assert_eq!(verdict(|_, number| format!("replica {}", number % 2)), shared);
        assert_eq!(verdict(|_, number| format!("restarted: {}", number > 1)), shared);
        assert_eq!(verdict(|_, number| number.to_string()), Err(Problem::NoHit(Endpoint::Chat)));
    }

    #[test]
    fn a_prompt_is_fresh_and_nearly_fills_its_room() {
        let (tokenizer, salt) = (Tokenizer::simulated(), Salt::random());
        for endpoint in Endpoint::GENERATING {
            let [first, second] = std::array::from_fn(|_| {
                let (request, mut body) = (fresh_request(endpoint, &tokenizer, 320).unwrap(), Vec::new());
                assert!((280..=320).contains(&request.count(&tokenizer).unwrap().total));
                request.write_upstream(
                    &Stamp { model: "m", max_tokens: 1, salt: &salt, priority: 0 },
                    &mut body,
                );
                body
            });
            assert_ne!(first, second);
        }
        assert_eq!(
            fresh_request(Endpoint::Chat, &tokenizer, 1).err(),
            Some(Problem::NoPrompt(Endpoint::Chat))
        );
    }
}
