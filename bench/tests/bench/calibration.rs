use saltgate_core::kv::{self, Attention, Gpu, Launch, Shape};
use serde::Deserialize;

#[derive(Deserialize)]
struct Row {
    model: String,
    class: String,
    role: String,
    layers: u32,
    kv_heads: Option<u32>,
    dim: u32,
    vocabulary: u32,
    weights_gib: f64,
    is_loaded: bool,
    tp: u32,
    pp: u32,
    kv_dtype: String,
    context: u32,
    kv_tokens: u64,
}

impl Row {
    fn predicted(&self) -> u64 {
        let grouped = |kv_heads| Attention::Grouped { kv_heads, head_dim: self.dim };
        let shape = Shape {
            layers: self.layers,
            attention: self.kv_heads.map_or(Attention::Latent { dim: self.dim }, grouped),
            heads: None,
            vocabulary: Some(self.vocabulary),
            weights_gib: self.weights_gib,
            active_parameters: None,
        };
        let launch = Launch {
            gpu_memory_gib: Gpu::H100.memory_gib,
            tensor_parallel: self.tp,
            pipeline_parallel: self.pp,
            kv_dtype: self.kv_dtype.parse().unwrap(),
            utilization: 0.95,
            max_model_len: self.context,
            reserve_gib: None,
            kv_cache_gib: None,
        };
        kv::capacity(&shape, &launch).unwrap().kv_tokens
    }

    fn error_percent(&self) -> f64 {
        (self.predicted() as f64 / self.kv_tokens as f64 - 1.0) * 100.0
    }
}

fn rows() -> Vec<Row> {
    let reader = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(&include_bytes!("h100.csv")[..]);
    reader.into_deserialize().map(Result::unwrap).collect()
}

#[test]
fn dense_models_that_the_calibration_never_saw_are_predicted_closely() {
    let held_out = rows().into_iter().filter(|row| row.role == "held out" && row.class == "dense");
    let mut errors: Vec<_> = held_out.map(|row| row.error_percent().abs()).collect();
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() == 5 && errors[2] <= 2.0 && errors[4] <= 5.0, "{errors:?}");
}

#[test]
fn the_manuals_table_is_todays() {
    let line = |row: Row| {
        let Row { model, class, role, tp, pp, kv_dtype, context, kv_tokens, weights_gib, .. } = &row;
        format!(
            "| {model} | {class} | {role} | {weights_gib:.1}{} | {tp} × {pp} | {kv_dtype} | {context} | {} | {kv_tokens} | {:+.1}% |\n",
            if row.is_loaded { "†" } else { "" },
            row.predicted(),
            row.error_percent()
        )
    };
    let table: String = rows().into_iter().map(line).collect();
    assert!(include_str!("../../../docs/capacity.md").contains(&table), "its rows should be:\n{table}");
}
