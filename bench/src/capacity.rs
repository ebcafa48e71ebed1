//! The capacity model's answer for one model and one launch, with its arithmetic.

mod config;
mod fit;
mod summary;
mod weights;

use saltgate_core::kv::{self, Capacity, Gpu, KvDtype, Launch, Shape};
use saltgate_core::timing::Timing;
use serde::{Deserialize, Serialize};

pub use self::{config::Model, fit::fit};

const FORMAT_VERSION: u32 = 1;

/// This is the JSON of `saltgate capacity`, so a field is never renamed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prediction {
    pub version: u32,
    #[serde(flatten)]
    pub capacity: Capacity,
    pub model: String,
    pub gpu: String,
    pub shape: Shape,
    pub launch: Launch,
    /// Each is a reason why the figures may be further off than the calibration suggests.
    pub caveats: Vec<String>,
}

impl Prediction {
    pub fn new(model: Model, gpu: &Gpu, mut launch: Launch) -> anyhow::Result<Self> {
        let Model { name, shape, context_tokens, kv_dtype, mut caveats } = model;
        if launch.kv_dtype == KvDtype::Auto {
            launch.kv_dtype = kv_dtype;
        }
        let capacity = kv::capacity(&shape, &launch)?;
        let is_calculated = launch.kv_cache_gib.is_none();
        if is_calculated && launch.reserve_gib.is_none() && *gpu != Gpu::H100 {
            caveats.push(format!(
                "The reserve was calibrated on an H100, and the memory of the {} is approximate.",
                gpu.name
            ));
        }
        if is_calculated
            && capacity.kv_gib_per_gpu > 0.0
            && capacity.kv_gib_per_gpu < capacity.usable_gib_per_gpu / 4.0
        {
            caveats.push(
                "The weights nearly fill the GPUs, so a small error in the reserve is a large one here."
                    .into(),
            );
        }
        if let Some(most) = context_tokens.filter(|&most| most < launch.max_model_len) {
            caveats.push(format!("The model's own context is {most} tokens, and vLLM refuses a longer one."));
        }
        Ok(Self {
            version: FORMAT_VERSION,
            capacity,
            model: name,
            gpu: gpu.name.to_owned(),
            shape,
            launch,
            caveats,
        })
    }

    pub fn timing(&self, gpu: &Gpu) -> Timing {
        Timing::roofline(&self.model, &self.shape, gpu, &self.launch, &self.capacity)
    }
}
