//! A profile as the flags of `vllm serve`.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Profile, Speculation};

/// What the gateway needs of every engine, and no profile can turn off.
const ALWAYS: [&str; 5] = [
    "--enable-prefix-caching",
    "--enable-prompt-tokens-details",
    "--scheduling-policy=priority",
    "--no-enable-log-requests",
    "--disable-uvicorn-access-log",
];

impl Profile {
    /// The engine must run in the node's cache, where the paths of revisions start.
    pub fn vllm_flags(&self) -> Vec<String> {
        let parallelism = self.parallelism;
        let valued = [
            flag("max-model-len", self.max_model_len),
            flag("tensor-parallel-size", parallelism.tensor),
            flag("pipeline-parallel-size", parallelism.pipeline),
            flag("data-parallel-size", parallelism.data),
            flag("dtype", self.dtype),
            flag("quantization", self.quantization),
            flag("kv-cache-dtype", self.kv_cache_dtype),
            flag("gpu-memory-utilization", self.gpu_memory_utilization),
            flag("kv-cache-memory-bytes", self.kv_cache_bytes),
            flag("block-size", self.block_size),
            flag("max-num-seqs", self.max_num_seqs),
            flag("max-num-batched-tokens", self.max_num_batched_tokens),
            flag("tool-call-parser", &self.tool_call_parser),
            flag("reasoning-parser", &self.reasoning_parser),
            flag("speculative-config", self.speculative_config.as_ref().map(speculative_config)),
            flag("max-loras", self.lora.map(|lora| lora.max_loras)),
            flag("max-lora-rank", self.lora.map(|lora| lora.max_rank)),
        ];
        let switches = [
            ("--enable-expert-parallel", parallelism.expert),
            ("--enforce-eager", self.enforce_eager),
            ("--enable-auto-tool-choice", self.tool_call_parser.is_some()),
            ("--enable-lora", self.lora.is_some()),
            ("--trust-remote-code", self.trust_remote_code),
        ];
        let switches = switches.into_iter().filter_map(|(name, is_on)| is_on.then_some(name));
        valued.into_iter().flatten().chain(switches.chain(ALWAYS).map(str::to_owned)).collect()
    }
}

fn flag(name: &str, value: impl Serialize) -> Option<String> {
    match json!(value) {
        Value::Null => None,
        Value::String(text) => Some(format!("--{name}={text}")),
        other => Some(format!("--{name}={other}")),
    }
}

fn speculative_config(speculation: &Speculation) -> Value {
    let Speculation { method, num_speculative_tokens, revision, prompt_lookup_max } = speculation;
    let mut config = json!({"method": method, "num_speculative_tokens": num_speculative_tokens});
    if let Some(draft) = revision {
        config["model"] = draft.path().into();
    }
    if let Some(longest) = prompt_lookup_max {
        config["prompt_lookup_max"] = json!(longest);
    }
    config
}

#[cfg(test)]
mod tests {
    use super::{super::tests::profile, *};

    #[test]
    fn a_field_brings_the_flags_that_it_depends_on() {
        let fields = json!({"toolCallParser": "hermes", "lora": {"maxLoras": 2, "maxRank": 8},
            "kvCacheDtype": "fp8_e5m2", "speculativeConfig": {"method": "ngram", "numSpeculativeTokens": 3}});
        let (flags, plain) =
            (profile(fields).unwrap().vllm_flags(), profile(json!({})).unwrap().vllm_flags());
        let added: Vec<_> = flags.iter().filter(|flag| !plain.contains(flag)).collect();
        assert_eq!(
            added,
            [
                "--kv-cache-dtype=fp8_e5m2",
                "--tool-call-parser=hermes",
                r#"--speculative-config={"method":"ngram","num_speculative_tokens":3}"#,
                "--max-loras=2",
                "--max-lora-rank=8",
                "--enable-auto-tool-choice",
                "--enable-lora",
            ]
        );
    }
}
