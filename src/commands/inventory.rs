//! `saltgate inventory`.

use super::measure::print;

#[derive(clap::Args)]
pub struct Args {
    /// The Python that vLLM runs under, with any first arguments
    #[arg(value_name = "PYTHON", default_value = "python3")]
    python: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let inventory = saltgate_fleet::inventory::take(&args.python)?;
    Ok(print(serde_json::to_string_pretty(&inventory)? + "\n")?)
}
