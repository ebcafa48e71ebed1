//! A serving profile: how one revision is launched on one class of hardware. Every engine flag has a typed
//! field, so nothing about a launch is hidden from the gate.

mod flags;

use serde::{Deserialize, Serialize};

use crate::revision::{Digest, Pin};

/// The hardware class whose engines are saltgate's simulator.
pub const SIMULATOR: &str = "simulator";
/// The hardware class whose engines take no GPU.
pub const CPU: &str = "cpu";
/// The version that saltgate's own tests run against.
pub const TESTED_ENGINE: &str = "0.35.0";

const LORA_RANKS: [u32; 9] = [1, 8, 16, 32, 64, 128, 256, 320, 512];
const MAX_GPUS: u32 = 1024;
const USUAL_STARTUP_MINUTES: u32 = 30;
const USUAL_STREAM_SECONDS: u32 = 900;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Evidence is tied to a digest of its JSON, so a field at its default is never written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Profile {
    /// What the engine's `/version` must say.
    pub engine_version: String,
    pub max_model_len: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parallelism: Parallelism,
    #[serde(skip_serializing_if = "is_default")]
    pub dtype: Option<Dtype>,
    #[serde(skip_serializing_if = "is_default")]
    pub quantization: Option<Quantization>,
    #[serde(skip_serializing_if = "is_default")]
    pub kv_cache_dtype: Option<CacheDtype>,
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_memory_utilization: Option<f64>,
    /// On each GPU, in place of what the utilization leaves.
    #[serde(skip_serializing_if = "is_default")]
    pub kv_cache_bytes: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub block_size: Option<u32>,
    /// What the gate measures at. Its own figure then takes this one's place.
    #[serde(skip_serializing_if = "is_default")]
    pub max_num_seqs: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_num_batched_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub enforce_eager: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub tool_call_parser: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_parser: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub speculative_config: Option<Speculation>,
    #[serde(skip_serializing_if = "is_default")]
    pub lora: Option<Lora>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trust_remote_code: bool,
    /// Python packages without which the engine would fall back to slower kernels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kernels: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub startup_budget_minutes: Option<u32>,
    /// How long a replica that is leaving waits for its open requests.
    #[serde(skip_serializing_if = "is_default")]
    pub max_stream_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parallelism {
    pub tensor: u32,
    pub pipeline: u32,
    pub data: u32,
    pub expert: bool,
}

impl Default for Parallelism {
    fn default() -> Self {
        Self { tensor: 1, pipeline: 1, data: 1, expert: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dtype {
    Bfloat16,
    Float16,
    Float32,
}

/// Under vLLM's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantization {
    Awq,
    AwqMarlin,
    Gptq,
    GptqMarlin,
    #[serde(rename = "compressed-tensors")]
    CompressedTensors,
    Fp8,
    Modelopt,
    ModeloptFp4,
    Mxfp4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheDtype {
    Fp8,
    Fp8E4m3,
    Fp8E5m2,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Speculation {
    pub method: Drafter,
    pub num_speculative_tokens: u32,
    /// The draft's weights, for the methods that have their own.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: Option<Pin>,
    /// The longest n-gram to match.
    #[serde(skip_serializing_if = "is_default")]
    pub prompt_lookup_max: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drafter {
    Ngram,
    Mtp,
    Eagle,
    Eagle3,
    DraftModel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Lora {
    /// The most adapters in one batch.
    pub max_loras: u32,
    pub max_rank: u32,
}

impl Profile {
    /// For one replica.
    pub fn gpus(&self, hardware: &str) -> u32 {
        let Parallelism { tensor, pipeline, data, .. } = self.parallelism;
        if [CPU, SIMULATOR].contains(&hardware) {
            0
        } else {
            tensor.saturating_mul(pipeline).saturating_mul(data)
        }
    }

    pub fn draft(&self) -> Option<&Pin> {
        self.speculative_config.as_ref()?.revision.as_ref()
    }

    pub fn startup_budget_ms(&self) -> u64 {
        u64::from(self.startup_budget_minutes.unwrap_or(USUAL_STARTUP_MINUTES)) * 60_000
    }

    pub fn drain_limit_ms(&self) -> u64 {
        u64::from(self.max_stream_seconds.unwrap_or(USUAL_STREAM_SECONDS)) * 1_000
    }

    /// Of all that decides how an engine behaves. Patience and the mirror's address have no part in that.
    pub fn digest(&self) -> Digest {
        let mut launch = Self { startup_budget_minutes: None, max_stream_seconds: None, ..self.clone() };
        let draft = launch.speculative_config.as_mut().and_then(|speculation| speculation.revision.take());
        Digest::of_json(&(launch, draft.map(|pin| pin.digest)))
    }

    /// Names the first field whose value cannot work.
    pub fn check(&self) -> Result<(), String> {
        let Parallelism { tensor, pipeline, data, .. } = self.parallelism;
        let speculation = self.speculative_config.as_ref();
        let counts = [
            ("maxModelLen", Some(self.max_model_len), i32::MAX.unsigned_abs()),
            ("parallelism.tensor", Some(tensor), MAX_GPUS),
            ("parallelism.pipeline", Some(pipeline), MAX_GPUS),
            ("parallelism.data", Some(data), MAX_GPUS),
            ("blockSize", self.block_size, 4096),
            ("maxNumSeqs", self.max_num_seqs, 65_536),
            ("maxNumBatchedTokens", self.max_num_batched_tokens, 1 << 24),
            ("speculativeConfig.numSpeculativeTokens", speculation.map(|s| s.num_speculative_tokens), 64),
            ("speculativeConfig.promptLookupMax", speculation.and_then(|s| s.prompt_lookup_max), 64),
            ("lora.maxLoras", self.lora.map(|lora| lora.max_loras), 1024),
            ("startupBudgetMinutes", self.startup_budget_minutes, 24 * 60),
            ("maxStreamSeconds", self.max_stream_seconds, 24 * 3600),
        ];
        for (field, value, most) in counts {
            require(
                value.is_none_or(|value| (1..=most).contains(&value)),
                &format!("{field} is from 1 to {most}"),
            )?;
        }
        let names = [
            ("engineVersion", std::slice::from_ref(&self.engine_version)),
            ("toolCallParser", self.tool_call_parser.as_slice()),
            ("reasoningParser", self.reasoning_parser.as_slice()),
            ("each of kernels", &self.kernels),
        ];
        for (field, names) in names {
            require(
                names.iter().all(|name| is_word(name)),
                &format!("{field} is one word, such as a name or a version"),
            )?;
        }
        let needs_draft = |s: &Speculation| !matches!(s.method, Drafter::Ngram | Drafter::Mtp);
        let rules = [
            (
                self.gpu_memory_utilization.is_none_or(|share| share > 0.0 && share <= 1.0),
                "gpuMemoryUtilization is a share, above 0 and at most 1",
            ),
            (self.kv_cache_bytes.is_none_or(|bytes| bytes >= 1 << 20), "kvCacheBytes is at least 1048576"),
            (
                self.max_num_batched_tokens.is_none_or(|tokens| Some(tokens) >= self.max_num_seqs),
                "maxNumBatchedTokens is at least maxNumSeqs",
            ),
            (
                self.lora.is_none_or(|lora| LORA_RANKS.contains(&lora.max_rank)),
                "lora.maxRank is 1, 8, 16, 32, 64, 128, 256, 320 or 512",
            ),
            (
                speculation.is_none_or(|s| needs_draft(s) == s.revision.is_some()),
                "speculativeConfig.revision is needed by eagle, eagle3 and draft_model, and by no other method",
            ),
            (
                speculation.is_none_or(|s| s.prompt_lookup_max.is_none() || s.method == Drafter::Ngram),
                "speculativeConfig.promptLookupMax is only for ngram",
            ),
        ];
        rules.into_iter().try_for_each(|(holds, rule)| require(holds, rule))
    }
}

fn require(holds: bool, rule: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| rule.to_owned())
}

/// It can never be taken for a flag.
fn is_word(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub(super) fn profile(mut fields: Value) -> serde_json::Result<Profile> {
        let usual = json!({"engineVersion": "0.35.0", "maxModelLen": 4096});
        for (name, value) in usual.as_object().unwrap() {
            fields.as_object_mut().unwrap().entry(name).or_insert(value.clone());
        }
        serde_json::from_value(fields)
    }

    #[test]
    fn a_field_that_cannot_work_is_named_and_none_is_free_form() {
        for (field, value) in [
            ("extraArgs", json!(["--enable-log-requests"])),
            ("toolCallParser", json!("--enable-log-requests")),
            ("reasoningParser", json!("qwen3 --api-key x")),
            ("maxNumSeqs", json!(0)),
            ("gpuMemoryUtilization", json!(92)),
            ("parallelism", json!({"tensor": 0})),
            ("lora", json!({"maxLoras": 2, "maxRank": 12})),
            ("speculativeConfig", json!({"method": "eagle", "numSpeculativeTokens": 3})),
        ] {
            let checked = profile(json!({field: value})).map_err(|e| e.to_string()).and_then(|p| p.check());
            assert!(checked.unwrap_err().contains(field), "{field}");
        }
    }

    #[test]
    fn only_what_changes_the_engine_changes_the_digest() {
        let digest = |fields| profile(fields).unwrap().digest();
        assert_eq!(digest(json!({})), Digest::of(r#"[{"engineVersion":"0.35.0","maxModelLen":4096},null]"#));
        assert_eq!(digest(json!({})), digest(json!({"maxStreamSeconds": 5, "parallelism": {"tensor": 1}})));
        assert_ne!(digest(json!({})), digest(json!({"engineVersion": "0.36.0"})));
    }
}
