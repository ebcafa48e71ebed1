//! A model's shape, from its `config.json`. What the arithmetic does not describe is refused or marked.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use saltgate_core::kv::{Attention, KvDtype, Shape};
use saltgate_tokens::ModelFiles;
use serde_json::{Map, Value};

use super::weights;
use crate::read_json;

/// Families whose every layer keeps plain keys and values, or a latent, unless a field below says otherwise.
const KNOWN_TYPES: &str = "baichuan bloom codegen cohere cohere2 deepseek deepseek_v2 deepseek_v3 ernie4_5 ernie4_5_moe \
    exaone falcon gemma gemma2 gemma3_text glm glm4 glm4_moe gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granitemoe \
    internlm2 kimi_k2 llama llama4_text ministral mistral mixtral olmo olmo2 olmoe opt phi phi3 phimoe qwen2 qwen2_moe \
    qwen3 qwen3_moe smollm3 stablelm starcoder2";
/// Families whose classes have a default of their own for a field, which a file may then leave out.
const OWN_KV_HEADS: &str =
    "ernie gemma glm gpt_oss llama4 ministral mistral mixtral phimoe qwen smollm3 stablelm starcoder2";
const OWN_HEAD_DIM: &str = "gemma glm gpt_oss llama4 qwen3";
/// Their windows are the default of their class, and need not be in the file.
const SLIDING_TYPES: [&str; 4] = ["gemma2", "gemma3_text", "cohere2", "llama4_text"];

/// The start of a field's name that gives an architecture away, and what it is.
const BEYOND_THE_MODEL: [(&[&str], &str); 6] = [
    (
        &["mamba_", "ssm_", "state_size", "conv_kernel", "conv_L_cache", "hybrid_override_pattern"],
        "state-space or convolution layers",
    ),
    (&["linear_attn", "linear_num_", "linear_conv_", "attn_type_list"], "linear attention"),
    (&["index_topk", "compress_ratios"], "sparse or compressed attention"),
    (&["num_kv_shared_layers", "cla_share_factor"], "layers that share their cache"),
    (&["block_configs", "global_head_dim", "swa_num_key_value_heads"], "layers of different shapes"),
    (&["is_encoder_decoder", "cross_attention_layers"], "cross-attention"),
];

#[derive(Clone, Debug)]
pub struct Model {
    pub name: String,
    pub shape: Shape,
    pub context_tokens: Option<u32>,
    /// What `auto` stands for.
    pub kv_dtype: KvDtype,
    pub caveats: Vec<String>,
}

impl Model {
    /// `source` is a `config.json`, a model's folder or a hub name. Without `weights_gib`, the checkpoint's
    /// size is looked up there.
    pub fn load(source: &str, weights_gib: Option<f64>) -> anyhow::Result<Self> {
        let path = Path::new(source);
        let file = if path.is_dir() { path.join("config.json") } else { path.to_owned() };
        let (files, config) = if path.exists() || source.to_ascii_lowercase().ends_with(".json") {
            let config = read_json(&file, "a model's config.json")?;
            let folder = std::path::absolute(&file)?.with_file_name("");
            (ModelFiles::at(&folder.to_string_lossy())?, config)
        } else {
            let fetch = || {
                let files = ModelFiles::at(source)?;
                let text = files
                    .read("config.json")?
                    .context("the hub has no such model, or it has no config.json")?;
                anyhow::Ok((files, serde_json::from_str(&text)?))
            };
            fetch().with_context(|| format!("cannot load `{source}`"))?
        };
        let mut model = Self::describe(source, &config).with_context(|| format!("cannot model {source}"))?;
        model.shape.weights_gib = match weights_gib {
            Some(gib) => gib,
            None => weights::served_gib(&files, &config, &mut model.caveats)?,
        };
        Ok(model)
    }

    /// Its weights are left at 0.
    pub(super) fn describe(name: &str, config: &Map<String, Value>) -> anyhow::Result<Self> {
        let nested = ["text_config", "language_config", "llm_config"]
            .iter()
            .find_map(|name| config.get(*name)?.as_object());
        let fields = Fields(nested.unwrap_or(config));
        Fields(config).refuse_others()?;
        fields.refuse_others()?;
        let mut caveats = fields.caveats()?;
        if ["vision_config", "audio_config"]
            .iter()
            .any(|name| config.get(*name).is_some_and(Value::is_object))
        {
            caveats.push(
                "The model is multimodal, and its encoders take memory that is not modelled.".to_owned(),
            );
        }
        let layers = fields.required(&["num_hidden_layers", "n_layer", "num_layers", "n_layers"])?;
        let heads = fields.required(&["num_attention_heads", "n_head", "n_heads"])?;
        let hidden = fields.number(&["hidden_size", "n_embd", "d_model"])?;
        let attention = match fields.number(&["kv_lora_rank"])? {
            Some(rank) => {
                Attention::Latent { dim: rank.saturating_add(fields.required(&["qk_rope_head_dim"])?) }
            }
            None => Attention::Grouped {
                kv_heads: fields.kv_heads()?.unwrap_or(heads),
                head_dim: fields.head_dim(hidden, heads)?,
            },
        };
        let vocabulary = fields.number(&["vocab_size"])?;
        let active_parameters = fields.active_parameters(layers, heads, attention, hidden, vocabulary);
        Ok(Self {
            name: name.to_owned(),
            shape: Shape {
                layers,
                attention,
                heads: Some(heads),
                vocabulary,
                weights_gib: 0.0,
                active_parameters,
            },
            context_tokens: fields.number(&[
                "max_position_embeddings",
                "n_positions",
                "max_seq_len",
                "seq_length",
            ])?,
            kv_dtype: Fields(config).kv_dtype()?,
            caveats,
        })
    }
}

struct Fields<'a>(&'a Map<String, Value>);

impl Fields<'_> {
    fn get(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    fn kind(&self) -> &str {
        self.get("model_type").as_str().unwrap_or_default()
    }

    fn is_of(&self, families: &str) -> bool {
        families.split_whitespace().any(|family| self.kind().starts_with(family))
    }

    /// The first of these that is set. Null and 0 both mean that it is not.
    fn number(&self, names: &[&str]) -> anyhow::Result<Option<u32>> {
        let Some((name, value)) =
            names.iter().map(|name| (name, self.get(name))).find(|(_, value)| is_set(value))
        else {
            return Ok(None);
        };
        ensure!(!value.is_array(), "`{name}` differs from layer to layer, which is not modelled");
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let number =
            number.filter(|number| number.fract() == 0.0 && (1.0..=u32::MAX.into()).contains(number));
        number
            .map(|number| Some(number as u32))
            .with_context(|| format!("`{name}` is {:.40}, and not a whole number", value.to_string()))
    }

    fn required(&self, names: &[&str]) -> anyhow::Result<u32> {
        self.number(names)?.with_context(|| {
            format!("it has no `{}`; give --layers, --kv-heads and --head-dim instead", names[0])
        })
    }

    fn refuse_others(&self) -> anyhow::Result<()> {
        const ADVICE: &str = "so KV arithmetic does not describe it; measure it with `saltgate bench`";
        for (starts, what) in BEYOND_THE_MODEL {
            let mut names = self.0.iter().filter(|(_, value)| is_set(value)).map(|(name, _)| name);
            if let Some(name) = names.find(|name| starts.iter().any(|start| name.starts_with(start))) {
                bail!("it has {what} (`{name}`), {ADVICE}");
            }
        }
        let is_attention = |kind: &&Value| {
            ["full_attention", "sliding_attention", "chunked_attention", "attention"]
                .iter()
                .any(|known| kind == known)
        };
        if let Some(kind) = self.list("layer_types").iter().find(|kind| !is_attention(kind)) {
            bail!("it has layers of the type {kind}, {ADVICE}");
        }
        ensure!(
            !["mamba", "rwkv", "jamba", "zamba", "xlstm", "recurrent"]
                .iter()
                .any(|word| self.kind().contains(word)),
            "it is recurrent, {ADVICE}"
        );
        let is_encoder = |name: &&Value| {
            name.as_str().is_some_and(|name| {
                ["MaskedLM", "Classification", "BertModel", "RobertaModel"]
                    .iter()
                    .any(|end| name.ends_with(end))
            })
        };
        self.list("architectures")
            .iter()
            .find(is_encoder)
            .map_or(Ok(()), |name| bail!("{name} generates no text, and keeps no KV cache"))
    }

    fn list(&self, name: &str) -> &[Value] {
        self.get(name).as_array().map_or(&[], Vec::as_slice)
    }

    fn caveats(&self) -> anyhow::Result<Vec<String>> {
        let has_window = match self.list("layer_types") {
            [] => {
                let is_used = self.get("use_sliding_window") != false
                    && self.number(&["sliding_window", "attention_chunk_size"])?.is_some();
                is_used || SLIDING_TYPES.contains(&self.kind())
            }
            kinds => kinds.iter().any(|kind| kind == "sliding_attention" || kind == "chunked_attention"),
        };
        let window = "Some layers attend to a window, which is not modelled. They are counted as full attention, so \
            more long sequences may fit, and the engine may pad their groups. Measure it with `saltgate bench`.";
        let unknown = format!(
            "The model type {:?} is not one that the capacity model knows. It is taken for plain attention, \
             which may be wrong. Measure it with `saltgate bench`.",
            self.kind()
        );
        let is_known = KNOWN_TYPES.split_whitespace().any(|known| known == self.kind());
        Ok([has_window.then(|| window.to_owned()), (!is_known).then_some(unknown)]
            .into_iter()
            .flatten()
            .collect())
    }

    /// compressed-tensors and ModelOpt checkpoints can ask for a quantized cache.
    fn kv_dtype(&self) -> anyhow::Result<KvDtype> {
        let outer = self.get("quantization_config");
        let places = [outer, &outer["quantization"]];
        let mut schemes =
            places.iter().flat_map(|place| [&place["kv_cache_scheme"], &place["kv_cache_quant_algo"]]);
        match schemes.find(|scheme| is_set(scheme)) {
            None => Ok(KvDtype::Auto),
            Some(scheme) if scheme["num_bits"] == 8 || scheme == "FP8" => Ok(KvDtype::Fp8),
            Some(scheme) => {
                bail!("its KV cache is quantized as {:.80}, which is not modelled", scheme.to_string())
            }
        }
    }

    /// None where each query head has its own.
    fn kv_heads(&self) -> anyhow::Result<Option<u32>> {
        let is_multi_query =
            self.get("multi_query").as_bool().unwrap_or(["falcon", "gpt_bigcode"].contains(&self.kind()));
        if is_multi_query && self.get("new_decoder_architecture") != true {
            return Ok(Some(1));
        }
        let kv_heads = self.number(&[
            "num_key_value_heads",
            "num_kv_heads",
            "n_head_kv",
            "n_kv_heads",
            "multi_query_group_num",
        ])?;
        ensure!(
            kv_heads.is_some() || self.0.contains_key("num_key_value_heads") || !self.is_of(OWN_KV_HEADS),
            "it has no `num_key_value_heads`"
        );
        Ok(kv_heads)
    }

    fn head_dim(&self, hidden: Option<u32>, heads: u32) -> anyhow::Result<u32> {
        if let Some(dim) = self.number(&["head_dim", "kv_channels", "attention_head_dim"])? {
            return Ok(dim);
        }
        ensure!(
            !self.is_of(OWN_HEAD_DIM),
            "it has no `head_dim`; give --layers, --kv-heads and --head-dim instead"
        );
        let hidden = hidden.context("it has neither `head_dim` nor `hidden_size`")?;
        ensure!(
            hidden.is_multiple_of(heads),
            "it has no `head_dim`, and {heads} heads do not divide a `hidden_size` of {hidden}"
        );
        Ok(hidden / heads)
    }

    /// An estimate, for the timing profile alone.
    fn active_parameters(
        &self,
        layers: u32,
        heads: u32,
        attention: Attention,
        hidden: Option<u32>,
        vocabulary: Option<u32>,
    ) -> Option<f64> {
        let size = |names: &[&str]| self.number(names).ok().flatten().map(f64::from);
        let (hidden, width) = (f64::from(hidden?), size(&["moe_intermediate_size", "intermediate_size"])?);
        let experts = size(&["num_experts_per_tok", "num_experts_per_token"]).unwrap_or(1.0)
            + size(&["n_shared_experts"]).unwrap_or(0.0);
        let feed_forward =
            3.0 * hidden * (width * experts + size(&["shared_expert_intermediate_size"]).unwrap_or(0.0));
        let projections = match attention {
            Attention::Grouped { kv_heads, head_dim } => {
                2.0 * hidden * (f64::from(heads) + f64::from(kv_heads)) * f64::from(head_dim)
            }
            Attention::Latent { .. } => 4.0 * hidden * hidden,
        };
        Some(f64::from(layers) * (projections + feed_forward) + hidden * f64::from(vocabulary.unwrap_or(0)))
    }
}

fn is_set(value: &Value) -> bool {
    !(value.is_null() || value == false || value == 0 || value.as_array().is_some_and(Vec::is_empty))
}
