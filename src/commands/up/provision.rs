//! Registers the engines and their models, and a funded tenant with a key. What exists is kept.

mod memory;
mod tenant;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, bail};
use saltgate_admin::{Client, Model, ModelChange, NewModel, NewPool, NewPrices, Prices, TenantChange, found};
use saltgate_core::{catalog::State, money};

use self::memory::Memory;
use super::{discovery::Offer, launch::LaunchArgs};

const DEFAULT_PRICES: &str = "0.2,0.6,0.02";
const MAX_POOL_STEM_BYTES: usize = 48;

pub struct Order {
    pub admin: Client,
    pub dir: PathBuf,
    pub offers: Vec<Offer>,
    /// Whether the engine is `up`'s own simulator.
    pub simulated: bool,
    pub tokenizer: Option<String>,
    pub prices: Option<Prices>,
    pub launch: LaunchArgs,
}

pub struct Provided {
    pub models: Vec<Registered>,
    pub tenant: saltgate_admin::Tenant,
    pub key: String,
}

pub struct Registered {
    pub offer: Offer,
    pub pool: String,
    pub state: State,
    pub prices: Option<Prices>,
}

pub fn parse_prices(text: &str) -> anyhow::Result<Prices> {
    let [input, output, cached] = text.split(',').collect::<Vec<_>>()[..] else {
        bail!("there must be three prices, such as {DEFAULT_PRICES}");
    };
    let money::Prices { input, output, cached } =
        money::Prices::new(input.trim().parse()?, output.trim().parse()?, cached.trim().parse()?)?;
    Ok(Prices { input, output, cached })
}

impl Order {
    pub fn fill(mut self) -> anyhow::Result<Provided> {
        let mut memory = Memory::read(&self.dir)?;
        let mut models = Vec::new();
        if let Some(source) = &self.launch.model {
            let offer = self.launch.register(
                source,
                &self.admin,
                &self.dir,
                self.free_pool(source)?,
                self.prices_or_usual()?,
            );
            self.offers.push(offer.with_context(|| format!("cannot add the model {source}"))?);
        }
        for offer in std::mem::take(&mut self.offers) {
            let model = self
                .register(&offer, &mut memory)
                .with_context(|| format!("cannot add the model {}", offer.name))?;
            models.push(Registered {
                offer,
                prices: current_prices(&model),
                pool: model.pool,
                state: model.state,
            });
        }
        self.retire(&models, &mut memory)?;
        let (tenant, key) =
            tenant::with_key(&self.admin, &mut memory).context("cannot make the first tenant")?;
        if self.launch.model.is_some() && !tenant.tester {
            self.admin
                .change_tenant(&tenant.id, &TenantChange { tester: Some(true), ..TenantChange::default() })?;
        }
        memory.write(&self.dir)?;
        Ok(Provided { models, tenant, key })
    }

    fn register(&self, offer: &Offer, memory: &mut Memory) -> anyhow::Result<Model> {
        let earlier_context = memory.contexts.insert(offer.name.clone(), offer.context_tokens);
        let model = match found(self.admin.model(&offer.name))? {
            Some(model) => self.update(offer, model, earlier_context)?,
            None => self.create(offer)?,
        };
        // Noted first, so that no engine of a run that is cut short stays for ever.
        memory.engines.extend(offer.engines.iter().map(|url| (model.pool.clone(), url.clone())));
        if self.simulated {
            memory.simulated_model = Some(offer.name.clone());
        }
        memory.write(&self.dir)?;
        // Adding an engine again would end its draining.
        let members = self.admin.pool(&model.pool)?.engines;
        for url in offer.engines.iter().filter(|url| members.iter().all(|engine| engine.url != **url)) {
            self.admin.add_engine(&model.pool, url)?;
        }
        Ok(model)
    }

    fn free_pool(&self, model: &str) -> anyhow::Result<String> {
        let taken: Vec<_> = self.admin.models()?.into_iter().map(|model| model.pool).collect();
        Ok(pool_name(model, &taken))
    }

    fn prices_or_usual(&self) -> anyhow::Result<Prices> {
        self.prices.map_or_else(|| parse_prices(DEFAULT_PRICES), Ok)
    }

    fn create(&self, offer: &Offer) -> anyhow::Result<Model> {
        let pool = self.free_pool(&offer.name)?;
        if found(self.admin.pool(&pool))?.is_none() {
            self.admin.create_pool(&NewPool {
                id: pool.clone(),
                class: offer.endpoint.class(),
                ..NewPool::default()
            })?;
        }
        let new = NewModel {
            name: offer.name.clone(),
            pool,
            tokenizer: absolute_if_folder(self.tokenizer.as_ref().unwrap_or(&offer.source)),
            context_tokens: offer.context_tokens,
            prices: starting_now(self.prices_or_usual()?),
            ..NewModel::default()
        };
        match self.admin.create_model(&new) {
            Err(error) if self.tokenizer.is_none() && error.to_string().contains("tokenizer") => {
                bail!("{error}. Name the model's hub name or folder with --tokenizer")
            }
            created => Ok(created?.value),
        }
    }

    fn update(&self, offer: &Offer, mut model: Model, earlier_context: Option<u32>) -> anyhow::Result<Model> {
        let tokenizer =
            self.tokenizer.as_deref().map(absolute_if_folder).filter(|source| *source != model.tokenizer);
        // A context that an operator has lowered stays.
        let follows_engines = earlier_context == Some(model.context_tokens);
        let context_tokens = Some(offer.context_tokens).filter(|&tokens| {
            tokens < model.context_tokens || (follows_engines && tokens > model.context_tokens)
        });
        if tokenizer.is_some() || context_tokens.is_some() {
            let change = ModelChange { tokenizer, context_tokens, ..ModelChange::default() };
            model = self.admin.change_model(&model.name, &change)?.value;
        }
        if let Some(prices) = self.prices.filter(|&prices| Some(prices) != current_prices(&model)) {
            model = self.admin.set_prices(&model.name, &starting_now(prices))?.value;
        }
        Ok(model)
    }

    /// Takes out the engines that only earlier runs named, and the simulator's model once nothing serves it.
    fn retire(&self, models: &[Registered], memory: &mut Memory) -> anyhow::Result<()> {
        let engines = |model: &Registered| -> Vec<_> {
            model.offer.engines.iter().map(|url| (model.pool.clone(), url.clone())).collect()
        };
        let named: Vec<_> = models.iter().flat_map(engines).collect();
        for (pool, url) in memory.engines.iter().filter(|engine| !named.contains(engine)) {
            found(self.admin.remove_engine(pool, url))?;
        }
        memory.engines = named;
        if let Some(name) = memory.simulated_model.take_if(|_| !self.simulated)
            && let Some(model) = found(self.admin.model(&name))?
            && self.admin.pool(&model.pool)?.engines.is_empty()
        {
            self.admin.delete_model(&name)?;
        }
        Ok(())
    }
}

/// The first price is dated by the database's clock, which may be a little ahead of this one.
fn current_prices(model: &Model) -> Option<Prices> {
    model.prices_at(jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1))
}

/// A price on the command line is as explicit as an override.
fn starting_now(Prices { input, output, cached }: Prices) -> NewPrices {
    NewPrices { input, output, cached: Some(cached), effective_at: None, override_bounds: true }
}

/// The source is stored, and must mean the same from any working directory.
fn absolute_if_folder(source: &str) -> String {
    let folder = fs::canonicalize(source).ok().filter(|path| path.is_dir());
    folder.map_or_else(|| source.to_owned(), |path| path.display().to_string())
}

/// The last part of the model's name, in the characters that an id may have.
fn pool_name(model: &str, taken: &[String]) -> String {
    let words = model.trim_end_matches('/').rsplit('/').next().unwrap_or(model);
    let words = words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-").to_lowercase();
    stem.truncate(MAX_POOL_STEM_BYTES);
    let names = (1..).map(|number| numbered(if stem.is_empty() { "pool" } else { &stem }, number));
    names.take(taken.len() + 1).find(|name| !taken.contains(name)).unwrap_or_default()
}

fn numbered(stem: &str, number: u32) -> String {
    if number == 1 { stem.to_owned() } else { format!("{stem}-{number}") }
}

#[cfg(test)]
mod tests {
    use saltgate_core::ids::PoolId;

    use super::*;

    #[test]
    fn each_model_gets_a_pool_of_its_own_with_a_valid_name() {
        let taken = ["qwen3-8b".to_owned(), "qwen3-8b-2".to_owned()];
        for (model, pool) in [
            ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-135m-instruct"),
            ("/models/_Qwen3.8B/", "qwen3-8b-3"),
            ("雪", "pool"),
            (&"m".repeat(200), &"m".repeat(48)),
        ] {
            assert_eq!(pool_name(model, &taken).parse::<PoolId>().unwrap().as_str(), pool);
        }
    }

    #[test]
    fn prices_are_three_decimals_and_cached_is_at_most_input() {
        let prices = parse_prices("10, 30.5,0.000001").unwrap();
        let picos = [prices.input, prices.output, prices.cached].map(|price| price.picos_per_token());
        assert_eq!(picos, [10_000_000, 30_500_000, 1]);
        for text in ["1,2", "1,2,1,1", "1,2,3", "-1,2,0", "a,b,c", "0.0000001,1,0"] {
            assert!(parse_prices(text).is_err(), "{text}");
        }
    }
}
