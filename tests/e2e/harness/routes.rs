//! One question on each route that runs a model, and each route's reply in the same terms.

use saltgate_admin::{NewModel, NewPool, NewPrices};
use saltgate_core::{catalog::Class, money::Money};
use serde_json::{Value, json};

use super::{CHAT, COMPLETIONS, Client, Reply, Sim, Stack, merged, money, wait_until};

pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";
pub const EMBEDDINGS: &str = "/v1/embeddings";
/// Those that the engine gets as a chat.
pub const DIALECTS: [&str; 3] = [CHAT, RESPONSES, MESSAGES];

impl Sim {
    pub fn embedder() -> Self {
        let (model, context_tokens) = ("saltgate/vectors".to_owned(), 512);
        Self::start(saltgate_sim::Config {
            model,
            context_tokens,
            embeds: true,
            cache_tokens: 0,
            ..Self::config()
        })
    }
}

impl Stack {
    /// `text` from the user, under an output limit, with `fields` over that.
    pub fn ask(&self, path: &str, text: &str, limit: u32, fields: Value) -> Value {
        let body = match path {
            RESPONSES => json!({"model": self.model, "input": text, "max_output_tokens": limit}),
            COMPLETIONS => json!({"model": self.model, "prompt": text, "max_tokens": limit}),
            _ => {
                json!({"model": self.model, "messages": [{"role": "user", "content": text}], "max_tokens": limit})
            }
        };
        merged(body, fields)
    }

    /// Registers the engine's model at 0.03 a million, and returns its name. It may not be proven yet.
    pub fn register_embedder(&self, url: &str) -> String {
        let card = Client::new(url).get("/v1/models").expect(200).json()["data"][0].take();
        let pool = NewPool {
            id: "vectors".into(),
            class: Class::Embedding,
            engines: vec![url.into()],
            ..NewPool::default()
        };
        self.admin().create_pool(&pool).unwrap();
        let model = NewModel {
            name: card["id"].as_str().unwrap().into(),
            pool: pool.id,
            tokenizer: card["root"].as_str().unwrap().into(),
            context_tokens: card["max_model_len"].as_u64().unwrap().try_into().unwrap(),
            prices: NewPrices { input: "0.03".parse().unwrap(), ..NewPrices::default() },
            ..NewModel::default()
        };
        self.admin().create_model(&model).unwrap().value.name
    }

    pub fn add_embedder(&self, url: &str) -> String {
        let model = self.register_embedder(url);
        wait_until("the embedder is proven", || self.admin().pool("vectors").unwrap().engines[0].is_ready());
        model
    }
}

impl Reply {
    /// `usage.cost`, read from its digits and not as a float.
    #[track_caller]
    pub fn cost(&self) -> Money {
        self.amount("cost")
    }

    /// The last number of this name.
    #[track_caller]
    pub fn amount(&self, name: &str) -> Money {
        let text = self.text();
        let (_, rest) =
            text.rsplit_once(&format!("\"{name}\":")).unwrap_or_else(|| panic!("no {name} in {self:?}"));
        money(rest.split([',', '}']).next().unwrap())
    }

    /// The prompt's tokens, those of them that were cached, and the output's.
    #[track_caller]
    pub fn counts(&self) -> [u64; 3] {
        let last = self
            .frames()
            .into_iter()
            .rev()
            .flat_map(|frame| [frame["usage"].clone(), frame["response"]["usage"].clone()]);
        let usage = last.into_iter().find(Value::is_object).unwrap_or_else(|| panic!("no usage in {self:?}"));
        let sum =
            |pointers: &[&str]| pointers.iter().filter_map(|pointer| usage.pointer(pointer)?.as_u64()).sum();
        [
            sum(&["/prompt_tokens", "/input_tokens", "/cache_read_input_tokens"]),
            sum(&[
                "/prompt_tokens_details/cached_tokens",
                "/input_tokens_details/cached_tokens",
                "/cache_read_input_tokens",
            ]),
            sum(&["/completion_tokens", "/output_tokens"]),
        ]
    }

    /// The `id` of its body, or of what its first event opens.
    #[track_caller]
    pub fn id(&self) -> String {
        let first = self.frames().remove(0);
        ["/id", "/response/id", "/message/id"]
            .iter()
            .find_map(|at| first.pointer(at)?.as_str())
            .unwrap()
            .to_owned()
    }
}

/// The fields that ask for a stream with its usage, or for none.
pub fn streaming(path: &str, stream: bool) -> Value {
    let options = [CHAT, COMPLETIONS].contains(&path).then(|| json!({"include_usage": true}));
    json!({"stream": stream, "stream_options": options})
}
