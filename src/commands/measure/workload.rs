//! The flags that say what requests look like.

use std::path::PathBuf;

use saltgate_loadgen::{Lengths, Trace, Workload};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Workload")]
pub struct WorkloadArgs {
    /// Each prompt's length, its template included: N, MIN..MAX, normal:MEAN,SD or lognormal:MEAN,SD
    /// [default: 128 for loadgen, 1024 for a sweep]
    #[arg(long, value_name = "LENGTHS")]
    prompt_tokens: Option<Lengths>,
    /// Each reply's length, written likewise [default: 32 for loadgen, 256 for a sweep]
    #[arg(long, value_name = "LENGTHS")]
    output_tokens: Option<Lengths>,
    /// Take requests from an Azure or BurstGPT CSV, or from Mooncake's JSON lines
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt_tokens", "output_tokens"])]
    pub trace: Option<PathBuf>,
    /// How many tokens each of a trace's hash_ids stands for
    #[arg(long, value_name = "N", default_value_t = 512, requires = "trace")]
    trace_block_tokens: u32,
    /// Put a shared prefix of this length before each prompt
    #[arg(long, value_name = "N", default_value_t = 0)]
    prefix_tokens: u32,
    /// How many different prefixes there are
    #[arg(long, value_name = "N", default_value_t = 1, requires = "prefix_tokens")]
    prefixes: u32,
}

impl WorkloadArgs {
    /// `usual` has what the flags leave out.
    pub fn open(self, usual: Workload) -> anyhow::Result<Workload> {
        Ok(Workload {
            prompt_tokens: self.prompt_tokens.unwrap_or(usual.prompt_tokens),
            output_tokens: self.output_tokens.unwrap_or(usual.output_tokens),
            trace: self.trace.map(|path| Trace::open(&path, self.trace_block_tokens)).transpose()?,
            prefix_tokens: self.prefix_tokens,
            prefixes: self.prefixes,
            ..usual
        })
    }
}
