//! Runs our load generator or guidellm to its end, and reads its report.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::cores::pin_process;
use crate::process::Process;
use crate::procfs::{children_cpu_time, memory_kib};

/// guidellm makes no prompt without one. It is that of `tools/vllm-cpu`'s model.
const TOKENIZER: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Clone, Copy)]
pub enum Client {
    Ours,
    Guidellm,
}

impl Client {
    pub fn name(self) -> &'static str {
        ["saltgate loadgen", "guidellm"][self as usize]
    }
}

/// A closed loop.
#[derive(Clone, Copy)]
pub struct Work {
    pub streams: u32,
    pub requests: u32,
    /// Ours counts the chat template in, and guidellm leaves it out.
    pub prompt_tokens: u32,
    pub output_tokens: u32,
}

pub struct Measured {
    pub cpu_s: f64,
    /// The mean, as the server counted.
    pub prompt_tokens: f64,
    /// The median time to the first token, and for each further one.
    pub times_ms: [f64; 2],
}

pub struct Usage {
    /// With that of the process's own children.
    pub cpu_s: f64,
    pub most_mib: f64,
}

pub struct Clients<'a> {
    pub saltgate: &'a Path,
    pub guidellm: &'a Path,
    pub url: String,
    pub core: Option<usize>,
}

impl Clients<'_> {
    pub fn measure(&self, client: Client, work: Work) -> anyhow::Result<Measured> {
        let Work { streams, requests, prompt_tokens, output_tokens } = work;
        let (report, usage) = match client {
            Client::Ours => self.loadgen(
                &format!(
                    "--concurrency {streams} --requests {requests} --prompt-tokens {prompt_tokens} \
                     --output-tokens {output_tokens}"
                ),
                &[],
            )?,
            Client::Guidellm => self.run_guidellm(work)?,
        };
        let at = |path: &str| report.pointer(path).and_then(Value::as_f64).unwrap_or(f64::NAN);
        let theirs =
            |metric, statistic| at(&format!("/benchmarks/0/metrics/{metric}/successful/{statistic}"));
        let (succeeded, [prompt_tokens, output], times_ms) = match client {
            Client::Ours => (
                at("/requests/succeeded"),
                ["/tokens/prompt", "/tokens/completion"].map(|path| at(path) / f64::from(requests)),
                ["/ttft_ms/p50", "/tpot_ms/p50"].map(at),
            ),
            // Its metrics leave out requests that end while it ramps up, so their sums fall short.
            Client::Guidellm => (
                at("/benchmarks/0/scheduler_metrics/requests_made/successful"),
                ["prompt_token_count", "output_token_count"].map(|metric| theirs(metric, "mean")),
                ["time_to_first_token_ms", "inter_token_latency_ms"].map(|metric| theirs(metric, "median")),
            ),
        };
        ensure!(
            succeeded == f64::from(requests) && (output - f64::from(output_tokens)).abs() < 1e-6,
            "{} had {succeeded} of {requests} replies, with {output} of {output_tokens} tokens",
            client.name()
        );
        Ok(Measured { cpu_s: usage.cpu_s, prompt_tokens, times_ms })
    }

    /// `paths` follow the flags.
    pub fn loadgen(&self, flags: &str, paths: &[&Path]) -> anyhow::Result<(Value, Usage)> {
        let mut command = Command::new(self.saltgate);
        command.args(["loadgen", "--url", &self.url, "--threads", "1", "--json", "report.json"]);
        command.args(["--require", "requests.failed=0", "--require", "lengths.other_replies=0"]);
        command.args(flags.split_whitespace()).args(paths);
        self.finish(Client::Ours, command)
    }

    fn run_guidellm(&self, work: Work) -> anyhow::Result<(Value, Usage)> {
        let Work { streams, requests, prompt_tokens, output_tokens } = work;
        let arguments = format!(
            "run --backend kind=openai_http,target={} --profile kind=concurrent,streams={streams} \
             --constraint kind=max_requests,count={requests} --tokenizer kind=huggingface_auto,model={TOKENIZER} \
             --data kind=synthetic_text,prompt_tokens={prompt_tokens},output_tokens={output_tokens} \
             --seed kind=static,value={} --output kind=json,path=report.json --disable-console",
            self.url,
            rand::random::<u16>()
        );
        let mut command = Command::new(self.guidellm);
        command.args(arguments.split_whitespace()).env("HF_HUB_DISABLE_TELEMETRY", "1");
        self.finish(Client::Guidellm, command)
    }

    fn finish(&self, client: Client, mut command: Command) -> anyhow::Result<(Value, Usage)> {
        let (dir, before, mut most_kib) = (TempDir::new()?, children_cpu_time()?, 0);
        command.current_dir(&dir);
        let mut process = Process::start(client.name(), command)?;
        let pid = process.pid();
        self.core.map(|core| pin_process(pid, core)).transpose()?;
        // A process that has just ended has no memory to tell of.
        process.wait_for_success(|| most_kib = most_kib.max(memory_kib(pid).unwrap_or(0)))?;
        let report = fs::read(dir.path().join("report.json")).context("the client wrote no report")?;
        let usage = Usage {
            cpu_s: (children_cpu_time()? - before).as_secs_f64(),
            most_mib: most_kib as f64 / 1024.0,
        };
        Ok((serde_json::from_slice(&report)?, usage))
    }
}
