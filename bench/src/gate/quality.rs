//! Whether the engine predicts text as well as a reference does, and whether its drafts are worth making.

use anyhow::{Context, bail, ensure};
use saltgate_core::{catalog::Endpoint::Completions, gauges};
use serde_json::{Value, json};

use super::{Criteria, Outcome, engine::Engine};

/// One a line.
const PASSAGES: &str = include_str!("passages.txt");
const DRAFTED_TOKENS: u32 = 48;

fn passages(criteria: &Criteria) -> Vec<&str> {
    if criteria.passages.is_empty() {
        PASSAGES.lines().collect()
    } else {
        criteria.passages.iter().map(String::as_str).collect()
    }
}

/// Both score the same text, so nothing is sampled, and the two may split it into different tokens.
pub fn check(engine: &Engine, criteria: &Criteria, is_quantized: bool) -> anyhow::Result<Outcome> {
    let reference = match &criteria.reference {
        Some(server) => Engine::at(server.clone(), vec![Completions])?,
        None if is_quantized => {
            bail!("a quantized launch is held to the model as it was published; give --reference")
        }
        None => return Ok(Outcome::Skipped("nothing is quantized, and no reference was given")),
    };
    ensure!(
        reference.server.locate("")? != engine.server.locate("")?,
        "the reference is the very engine that is judged"
    );
    let passages = passages(criteria);
    let ((own, _), (expected, tokens)) =
        (surprise(engine, &passages)?, surprise(&reference, &passages).context("the reference")?);
    let ratio = ((own - expected) / tokens as f64).exp();
    let facts = format!("its perplexity is {ratio:.3} times the reference's, over {tokens} tokens");
    ensure!(
        ratio <= criteria.max_perplexity_ratio,
        "{facts}, and the limit is {}",
        criteria.max_perplexity_ratio
    );
    Ok(Outcome::Passed(facts))
}

/// The negative log-likelihood of the passages, and how many tokens it is over.
fn surprise(engine: &Engine, passages: &[&str]) -> anyhow::Result<(f64, usize)> {
    let mut scores = Vec::new();
    for passage in passages {
        let reply =
            engine.whole(Completions, passage, &json!({"echo": true, "logprobs": 1, "temperature": 0}))?;
        let logprobs =
            reply["choices"][0]["logprobs"]["token_logprobs"].as_array().map_or(&[][..], Vec::as_slice);
        // Nothing predicts the first token, and the last is the reply.
        let own = logprobs.get(1..logprobs.len().saturating_sub(1)).filter(|own| !own.is_empty());
        let own = own.and_then(|own| own.iter().map(Value::as_f64).collect::<Option<Vec<_>>>());
        scores.extend(own.context("it gives no log probabilities for a prompt that it echoes")?);
    }
    Ok((-scores.iter().sum::<f64>(), scores.len()))
}

/// The engine continues each passage after a repeat of it, which gives every kind of drafter something to go by.
pub fn check_speculation(engine: &Engine, criteria: &Criteria) -> anyhow::Result<Outcome> {
    let counts = || {
        let text = engine.get("metrics")?;
        let count =
            |kind| gauges::sum(&text, &format!("vllm:spec_decode_num_{kind}_tokens_total")).unwrap_or(0.0);
        anyhow::Ok((count("draft"), count("accepted")))
    };
    let before = counts()?;
    for passage in passages(criteria) {
        let start = Vec::from_iter(passage.split(' ').take(4)).join(" ");
        let fields = json!({"max_tokens": DRAFTED_TOKENS, "ignore_eos": true, "temperature": 0});
        engine.whole(Completions, &format!("{passage}\n\n{start}"), &fields)?;
    }
    let after = counts()?;
    let (drafted, accepted) = (after.0 - before.0, after.1 - before.1);
    ensure!(drafted > 0.0, "the profile speculates, and the engine drafted no token");
    let facts = format!("{:.0}% of {drafted} drafted tokens were accepted", accepted / drafted * 100.0);
    ensure!(
        accepted / drafted >= criteria.min_acceptance,
        "{facts}, and the least is {:.0}%",
        criteria.min_acceptance * 100.0
    );
    Ok(Outcome::Passed(facts))
}
