//! `saltgate model`.

use std::path::Path;

use jiff::Timestamp;
use saltgate_admin::{Changed, Client, Model, ModelChange, NewModel, NewPrices};
use serde_json::{Value, json};

use super::{
    lifecycle,
    output::{Column, Output, fields, number, table, text, warn_unconfirmed},
    values::{Setting, change, instant, or_none, prices},
};

const COLUMNS: &[Column] = &[
    text("name"),
    text("state"),
    text("aliases"),
    text("pool"),
    text("owner"),
    number("context_tokens"),
    number("prices/input"),
    number("prices/output"),
    number("prices/cached"),
];
const PRICES: &[Column] = &[text("effective_at"), number("input"), number("output"), number("cached")];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Offer a model that a pool's engines serve under this name
    #[command(alias = "add")]
    Create {
        name: String,
        /// The pool whose engines serve it
        #[arg(long)]
        pool: String,
        /// Per million tokens. CACHED defaults to INPUT
        #[arg(long, value_name = "INPUT,OUTPUT[,CACHED]", value_parser = prices)]
        price: NewPrices,
        /// The engines' max_model_len
        #[arg(long, value_name = "N")]
        context_tokens: u32,
        #[command(flatten)]
        bounds: Bounds,
        #[command(flatten)]
        settings: Settings,
    },
    /// List models, with the prices in force
    List,
    /// Show one model, with its past and future prices
    Show { name: String },
    /// Change a model
    #[command(alias = "update")]
    Set {
        name: String,
        /// The pool whose engines serve it
        #[arg(long)]
        pool: Option<String>,
        /// The engines' max_model_len
        #[arg(long, value_name = "N")]
        context_tokens: Option<u32>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Set new prices. A request keeps those that it was admitted at
    Price {
        name: String,
        /// Per million tokens. CACHED defaults to INPUT
        #[arg(value_name = "INPUT,OUTPUT[,CACHED]", value_parser = prices)]
        price: NewPrices,
        /// A later date in UTC, or a time with its offset [default: now]
        #[arg(long, value_name = "TIME", value_parser = instant)]
        effective_at: Option<Timestamp>,
        #[command(flatten)]
        bounds: Bounds,
    },
    #[command(flatten)]
    Lifecycle(lifecycle::Action),
    /// Stop offering a model
    #[command(alias = "remove")]
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct Bounds {
    /// Allow a price of zero, or one far from the last
    #[arg(long)]
    pub override_bounds: bool,
}

#[derive(clap::Args)]
pub struct Settings {
    /// A hub name, or a folder on control's machine. A new model's is its own name
    #[arg(long, value_name = "HUB_NAME_OR_DIR")]
    tokenizer: Option<String>,
    /// Other names for it, with commas between; "" for none
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    aliases: Option<Vec<String>>,
    /// The one tenant that may see it, or `none`
    #[arg(long, value_name = "TENANT", value_parser = or_none::<String>)]
    owner: Option<Setting<String>>,
    /// The longest reply
    #[arg(long, value_name = "N")]
    max_output_tokens: Option<u32>,
    /// The output limit of a request that names none
    #[arg(long, value_name = "N")]
    default_output_tokens: Option<u32>,
    /// The most choices in one request
    #[arg(long, value_name = "N")]
    max_n: Option<u32>,
    /// Whether it takes images
    #[arg(long, value_name = "true|false")]
    vision: Option<bool>,
    /// Whether it takes `suffix`
    #[arg(long, value_name = "true|false")]
    suffix: Option<bool>,
    /// The chat_template_kwargs that clients may set, with commas between; "" for none
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    template_kwargs: Option<Vec<String>>,
}

impl Settings {
    fn into_change(self) -> ModelChange {
        let listed = |names: Vec<String>| names.into_iter().filter(|name| !name.is_empty()).collect();
        ModelChange {
            pool: None,
            context_tokens: None,
            tokenizer: self.tokenizer.map(anchored),
            aliases: self.aliases.map(listed),
            owner: change(self.owner),
            max_output_tokens: self.max_output_tokens,
            default_output_tokens: self.default_output_tokens,
            max_n: self.max_n,
            vision: self.vision,
            suffix: self.suffix,
            template_kwargs: self.template_kwargs.map(listed),
        }
    }
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    let changed = |model: Changed<Model>| {
        warn_unconfirmed(&model);
        output.either(&model, || describe(&model))
    };
    match action {
        Action::Create { name, pool, price, context_tokens, bounds, settings } => {
            let settings = settings.into_change();
            changed(client.create_model(&NewModel {
                tokenizer: settings.tokenizer.unwrap_or_else(|| anchored(name.clone())),
                name,
                pool,
                context_tokens,
                prices: NewPrices { override_bounds: bounds.override_bounds, ..price },
                aliases: settings.aliases.unwrap_or_default(),
                owner: settings.owner.flatten(),
                max_output_tokens: settings.max_output_tokens,
                default_output_tokens: settings.default_output_tokens,
                max_n: settings.max_n,
                vision: settings.vision.unwrap_or_default(),
                suffix: settings.suffix.unwrap_or_default(),
                template_kwargs: settings.template_kwargs,
            })?)
        }
        Action::List => {
            let models = client.models()?;
            output.either(&models, || table(COLUMNS, &models.iter().map(priced_now).collect::<Vec<_>>()))
        }
        Action::Show { name } => {
            let model = client.model(&name)?;
            output.either(&model, || describe(&model))
        }
        Action::Set { name, pool, context_tokens, settings } => changed(
            client.change_model(&name, &ModelChange { pool, context_tokens, ..settings.into_change() })?,
        ),
        Action::Price { name, price, effective_at, bounds: Bounds { override_bounds } } => {
            changed(client.set_prices(&name, &NewPrices { effective_at, override_bounds, ..price })?)
        }
        Action::Lifecycle(action) => lifecycle::run(action, client, output),
        Action::Delete { name } => changed(client.delete_model(&name)?),
    }
}

/// Control has a working directory of its own.
fn anchored(source: String) -> String {
    let folder = std::path::absolute(&source).ok().filter(|_| Path::new(&source).is_dir());
    folder.and_then(|folder| folder.into_os_string().into_string().ok()).unwrap_or(source)
}

fn priced_now(model: &Model) -> Value {
    let mut row = json!(model);
    row["prices"] = json!(model.prices_at(Timestamp::now()));
    if model.killed {
        row["state"] = "killed".into();
    }
    row
}

fn describe(model: &Model) -> anyhow::Result<String> {
    let mut settings = json!(model);
    // An empty object takes no line.
    settings["prices"] = json!({});
    Ok(format!("{}\n{}", fields(&settings), table(PRICES, &model.prices)?))
}
