//! A prediction for people: each step of its arithmetic, and what other launches would give.

use saltgate_core::kv::{self, Attention, KvDtype, Launch};
use saltgate_loadgen::page::Page;

use super::Prediction;

impl Prediction {
    pub fn page(&self) -> Page {
        let title = format!("Predicted capacity of {} on {} × {}", self.model, self.launch.gpus(), self.gpu);
        let mut page = Page::new(&title, false, self.caveats.clone());
        page.facts("On each GPU", self.arithmetic());
        let (capacity, context) = (&self.capacity, self.launch.max_model_len);
        let verdict = match capacity.max_sequences {
            0 if capacity.kv_tokens == 0 => ": the model does not fit",
            0 => ": vLLM will not start with this context",
            _ => "",
        };
        page.facts(
            "Result",
            [
                ("KV tokens", capacity.kv_tokens.to_string()),
                ("Sequences", format!("{} of {context} tokens{verdict}", capacity.max_sequences)),
            ],
        );
        if self.launch.kv_cache_gib.is_none() {
            self.alternatives(&mut page);
        }
        page
    }

    fn arithmetic(&self) -> Vec<(&'static str, String)> {
        let (capacity, launch, shape) = (&self.capacity, &self.launch, &self.shape);
        let values = match shape.attention {
            Attention::Grouped { kv_heads, head_dim } => {
                let copies = if launch.tensor_parallel > kv_heads { ", replicated" } else { "" };
                format!(
                    "2 (K, V) × {} heads (of {kv_heads}{copies}) × {head_dim}",
                    kv_heads.div_ceil(launch.tensor_parallel)
                )
            }
            Attention::Latent { dim } => format!("{dim} (one latent, whole on each GPU)"),
        };
        let (layers, bytes) = (capacity.layers_per_gpu, launch.kv_dtype.bytes());
        let stage = if layers < shape.layers {
            format!(" × {layers}/{} layers", shape.layers)
        } else {
            String::new()
        };
        let reserve =
            if launch.reserve_gib.is_some() { "as given" } else { "activations and buffers, calibrated" };
        let mut lines = vec![
            (
                "Usable",
                format!(
                    "{:.2} GiB × {} = {:.2} GiB",
                    launch.gpu_memory_gib, launch.utilization, capacity.usable_gib_per_gpu
                ),
            ),
            (
                "− Weights",
                format!(
                    "{:.2} GiB{stage} / {} = {:.2} GiB",
                    shape.weights_gib, launch.tensor_parallel, capacity.weights_gib_per_gpu
                ),
            ),
            ("− Reserve", format!("{:.2} GiB ({reserve})", capacity.reserve_gib_per_gpu)),
        ];
        lines.retain(|_| launch.kv_cache_gib.is_none());
        lines.push(("= KV cache", format!("{:.2} GiB", capacity.kv_gib_per_gpu)));
        lines.push((
            "÷ A token",
            format!("{values} × {layers} layers × {bytes} B = {} B", capacity.bytes_per_token_per_gpu),
        ));
        lines
    }

    fn alternatives(&self, page: &mut Page) {
        let mut contexts = vec![2048, 8192, 32_768, 131_072, self.launch.max_model_len];
        contexts.sort_unstable();
        contexts.dedup();
        let launches = [1, 2, 4, 8].into_iter().flat_map(|tensor_parallel| {
            [KvDtype::Float16, KvDtype::Fp8].map(|kv_dtype| Launch {
                tensor_parallel,
                kv_dtype,
                ..self.launch
            })
        });
        let row = |launch: Launch| {
            let tokens = kv::capacity(&self.shape, &launch).ok()?.kv_tokens;
            let figures =
                [1].iter().chain(&contexts).map(|&context| (tokens / u64::from(context)).to_string());
            Some(
                [format!("TP {}, {} KV", launch.tensor_parallel, launch.kv_dtype)]
                    .into_iter()
                    .chain(figures)
                    .collect(),
            )
        };
        let names: Vec<_> = contexts.iter().map(ToString::to_string).collect();
        let heading: Vec<_> = ["", "KV tokens"].into_iter().chain(names.iter().map(String::as_str)).collect();
        page.table("Other launches: sequences at each context", &heading, launches.filter_map(row));
    }
}
