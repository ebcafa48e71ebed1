use std::fs;

use saltgate_bench::capacity::Model;
use saltgate_core::kv::Attention::{Grouped, Latent};
use saltgate_core::kv::KvDtype;
use serde_json::{Value, json};

fn llama(changes: Value) -> Value {
    let mut config = json!({"model_type": "llama", "num_hidden_layers": 32, "num_attention_heads": 32,
        "num_key_value_heads": 8, "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128_256,
        "max_position_embeddings": 131_072, "torch_dtype": "bfloat16"});
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

/// From a folder whose checkpoint is 16 GiB, and whose index overstates that.
fn load_bytes(config: &[u8]) -> Result<Model, String> {
    let dir = tempfile::tempdir().unwrap();
    let index =
        json!({"metadata": {"total_size": 32_u64 << 30}, "weight_map": {"a": "1", "b": "1", "c": "2"}});
    for shard in ["1", "2"] {
        fs::File::create(dir.path().join(shard)).unwrap().set_len(8 << 30).unwrap();
    }
    fs::write(dir.path().join("config.json"), config).unwrap();
    fs::write(dir.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
    Model::load(dir.path().to_str().unwrap(), None).map_err(|error| format!("{error:#}"))
}

fn load(config: &Value) -> Result<Model, String> {
    load_bytes(config.to_string().as_bytes())
}

#[test]
fn each_kind_of_attention_is_read() {
    for (changes, attention) in [
        (json!({}), Grouped { kv_heads: 8, head_dim: 128 }),
        (json!({"num_key_value_heads": null}), Grouped { kv_heads: 32, head_dim: 128 }),
        (json!({"model_type": "qwen3", "head_dim": 64}), Grouped { kv_heads: 8, head_dim: 64 }),
        (json!({"model_type": "falcon"}), Grouped { kv_heads: 1, head_dim: 128 }),
        (
            json!({"sliding_window": 4096, "use_sliding_window": false}),
            Grouped { kv_heads: 8, head_dim: 128 },
        ),
        (
            json!({"model_type": "deepseek_v3", "kv_lora_rank": 512, "qk_rope_head_dim": 64}),
            Latent { dim: 576 },
        ),
    ] {
        let model = load(&llama(changes)).unwrap();
        assert_eq!(
            (model.shape.layers, model.shape.attention, model.shape.weights_gib),
            (32, attention, 16.0)
        );
        assert_eq!((model.context_tokens, model.caveats), (Some(131_072), vec![]));
    }
}

#[test]
fn experts_add_to_a_tokens_work_and_float32_weights_are_halved() {
    let active = |changes| load(&llama(changes)).unwrap().shape.active_parameters.unwrap() / 1e9;
    assert_eq!(
        [active(json!({})), active(json!({"num_experts_per_tok": 2}))].map(|b| (b * 10.0).round()),
        [75.0, 131.0]
    );
    assert_eq!(load(&llama(json!({"torch_dtype": "float32"}))).unwrap().shape.weights_gib, 8.0);
}

#[test]
fn a_checkpoint_can_ask_for_an_fp8_cache() {
    let kv_dtype =
        |quantization| load(&llama(json!({"quantization_config": quantization}))).unwrap().kv_dtype;
    assert_eq!(kv_dtype(json!({"kv_cache_scheme": {"num_bits": 8}})), KvDtype::Fp8);
    assert_eq!(kv_dtype(json!({"quantization": {"kv_cache_quant_algo": "FP8"}})), KvDtype::Fp8);
    assert_eq!(kv_dtype(json!({"kv_cache_scheme": null})), KvDtype::Auto);
}

#[test]
fn a_field_left_to_its_familys_default_is_not_guessed() {
    let mut config = llama(json!({"model_type": "mixtral"}));
    config.as_object_mut().unwrap().remove("num_key_value_heads");
    assert!(load(&config).unwrap_err().contains("no `num_key_value_heads`"));
}

#[test]
fn a_file_that_windows_saved_reads_the_same() {
    let text = format!("\u{feff}{:#}\n", llama(json!({}))).replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        assert_eq!(load_bytes(bytes).unwrap().shape, load(&llama(json!({}))).unwrap().shape);
    }
}

#[test]
fn what_the_arithmetic_covers_only_in_part_is_marked() {
    for (config, caveat) in [
        (llama(json!({"sliding_window": 4096})), "window"),
        (llama(json!({"layer_types": ["sliding_attention", "full_attention"]})), "window"),
        (llama(json!({"model_type": "tomorrow"})), "not one that the capacity model knows"),
        (json!({"text_config": llama(json!({})), "vision_config": {}}), "multimodal"),
    ] {
        let caveats = load(&config).unwrap().caveats;
        assert!(caveats[0].contains(caveat), "{caveats:?}");
    }
}

#[test]
fn what_it_does_not_cover_is_refused() {
    for (changes, cause) in [
        (json!({"mamba_d_state": 16}), "state-space"),
        (json!({"layer_types": ["full_attention", "linear_attention"]}), "linear_attention"),
        (json!({"is_encoder_decoder": true}), "cross-attention"),
        (json!({"architectures": ["BertModel"]}), "keeps no KV cache"),
        (json!({"num_key_value_heads": [8, 4]}), "from layer to layer"),
        (json!({"model_type": "gemma"}), "no `head_dim`"),
        (json!({"num_hidden_layers": null}), "no `num_hidden_layers`"),
        (json!({"num_hidden_layers": -3}), "not a whole number"),
    ] {
        let error = load(&llama(changes)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
