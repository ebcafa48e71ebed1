//! `up --model`: mirrors a model, and puts it in staging on a local pool.

use std::path::Path;

use anyhow::Context;
use saltgate_admin::{
    Client, Prices, Sizing,
    file::{self, Apply, Capability, Catalog},
};
use saltgate_core::catalog::Endpoint;
use saltgate_core::profile::{Profile, SIMULATOR, TESTED_ENGINE};
use saltgate_fleet::{Mirror, inventory};
use saltgate_tokens::{SIMULATED, Tokenizer};
use serde_json::Value;

use super::discovery::Offer;
use crate::commands::weights;

const MIRROR_DIR: &str = "mirror";
/// A model's own context may not fit the cache of one card.
const USUAL_CONTEXT: u64 = 8192;

#[derive(Clone, clap::Args)]
pub struct LaunchArgs {
    /// Mirror this model and launch `vllm serve` for it. The next start needs no hub
    #[arg(long, value_name = "HUB_NAME_OR_DIR", conflicts_with_all = ["engines", "tokenizer"])]
    pub model: Option<String>,
    /// Its hardware class, such as h100-80gb, cpu or simulator [default: that of the first GPU, or cpu]
    #[arg(long, value_name = "CLASS", requires = "model")]
    hardware: Option<String>,
    /// Its serving profile, in YAML, as a catalog has it [default: one GPU, and a context of up to 8192]
    #[arg(long, value_name = "FILE", requires = "model")]
    profile: Option<std::path::PathBuf>,
    /// Accept its licence, if that is not an open one
    #[arg(long, alias = "accept-license", value_name = "NAME", requires = "model")]
    accept_licence: Option<String>,
}

impl LaunchArgs {
    /// A model that the registry has stays as it is, but for a profile that is given.
    pub fn register(
        &self,
        source: &str,
        admin: &Client,
        dir: &Path,
        pool: String,
        prices: Prices,
    ) -> anyhow::Result<Offer> {
        let folder = std::fs::canonicalize(source).ok().filter(|path| path.is_dir());
        let name = folder
            .and_then(|folder| Some(folder.file_name()?.to_str()?.to_owned()))
            .unwrap_or_else(|| source.to_owned());
        let mut current = admin.export()?;
        let mut model = match current.models.remove(&name) {
            Some(model) => model,
            None => {
                let (pin, ..) = weights::copy(
                    source,
                    &dir.join(MIRROR_DIR).to_string_lossy(),
                    self.accept_licence.clone(),
                )?;
                weights::register(admin, &pin)?;
                let accept_licence = self.accept_licence.clone();
                file::Model {
                    pool,
                    revision: Some(pin),
                    accept_licence,
                    price: Some(prices.into()),
                    ..file::Model::default()
                }
            }
        };
        let pin =
            model.revision.clone().context("it is registered already, for engines that you run yourself")?;
        let texts = Mirror::open(&pin.mirror)
            .and_then(|mirror| weights::texts(&mirror, &mirror.manifest(&pin.digest)?));
        let mut pool = current
            .pools
            .remove(&model.pool)
            .unwrap_or(file::Pool { local: Some(Sizing::fixed(1)), ..file::Pool::default() });
        let hardware = match self.hardware.clone().or(pool.hardware) {
            Some(hardware) => hardware,
            None => inventory::hardware_class(inventory::gpus()?.first()),
        };
        pool.hardware = Some(hardware.clone());
        if self.profile.is_some() || !model.profiles.contains_key(&hardware) {
            let config = texts.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?.get("config.json");
            let profile = self.read_profile(config)?;
            let parsed = [
                (Capability::Tools, &profile.tool_call_parser),
                (Capability::Reasoning, &profile.reasoning_parser),
            ];
            model.capabilities.retain(|own| parsed.iter().all(|(capability, _)| own != capability));
            model.capabilities.extend(
                parsed.iter().filter_map(|(capability, parser)| parser.as_ref().map(|_| *capability)),
            );
            model.profiles.insert(hardware.clone(), profile);
            (model.context_tokens, model.max_output_tokens, model.default_output_tokens) = (None, None, None);
        }
        let (pools, models) = ([(model.pool.clone(), pool)].into(), [(name.clone(), model)].into());
        let catalog = Catalog { format: file::FORMAT, pools, models, ..Catalog::default() };
        admin.apply(&Apply { catalog, override_bounds: true, ..Apply::default() })?;

        let tokenizer = texts
            .ok()
            .and_then(|texts| Tokenizer::from_bundle(&saltgate_tokens::bundle_of(&texts).ok()?).ok());
        let has_chat =
            hardware == SIMULATOR || tokenizer.is_some_and(|tokenizer| tokenizer.has_chat_template());
        Ok(Offer {
            context_tokens: admin.model(&name)?.context_tokens,
            endpoint: if has_chat { Endpoint::Chat } else { Endpoint::Completions },
            source: if hardware == SIMULATOR { SIMULATED } else { source }.to_owned(),
            engines: Vec::new(),
            name,
        })
    }

    fn read_profile(&self, config: Option<&String>) -> anyhow::Result<Profile> {
        if let Some(path) = &self.profile {
            let read = || anyhow::Ok(serde_saphyr::from_reader(std::fs::File::open(path)?)?);
            return read().with_context(|| format!("cannot read {}", path.display()));
        }
        let config: Value =
            serde_json::from_str(config.context("it has no config.json")?).context("config.json")?;
        let config = config.get("text_config").unwrap_or(&config);
        let own = ["max_position_embeddings", "n_positions"].iter().find_map(|name| config[name].as_u64());
        let max_model_len = own.unwrap_or(USUAL_CONTEXT).min(USUAL_CONTEXT) as u32;
        Ok(Profile { engine_version: TESTED_ENGINE.to_owned(), max_model_len, ..Profile::default() })
    }
}
