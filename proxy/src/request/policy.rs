//! The field policy. These tables drive the parser, the reference pages and the test matrix.

mod messages;
mod responses;

use saltgate_core::catalog::{Class, Endpoint, Model};

pub use self::messages::COUNT_TOKENS;
use super::{
    rules,
    schema::{Absent, Action, Field, Printed, Shape, Shape::*, Slot, Table},
};

/// Only the gateway sets these. They are matched in any casing, and with any separator or none.
pub const RESERVED: [&str; 3] = ["cache_salt", "priority", "request_id"];

const MAX_N: i64 = 128;
const MAX_LOGPROBS: i64 = 20;
const NAME: Shape = Short(256);
/// The engine withholds as much output as could begin a stop string, and with it the counts that bill an abort.
const STOP: Shape = Short(256);

const STOPS: Shape = List { of: &STOP, min: 0, max: 4 };
const EFFORT: Shape = Choice(&["none", "minimal", "low", "medium", "high", "xhigh", "max"]);
const MAX_MESSAGES: usize = 8192;
const MAX_PARTS: usize = 4096;
const MAX_TOOLS: usize = 512;
const MAX_INPUTS: usize = 1024;
const MODEL: Field =
    handle("model", NAME).required().slot(Slot::Model).note("Give a name or alias from `GET /v1/models`.");

const NO_REMOTE_IMAGES: &str = "The engine must not fetch remote URLs; send the image in base64.";
const OWN_DATA: &str = "It is your own data, and is forwarded byte for byte.";
const USE_RESPONSE_FORMAT: &str = "Use `response_format`.";
const NO_AUDIO: &str = "Audio is not served; send text.";
const NO_CUSTOM_TOOLS: &str = "Custom tools are not served; use a function tool.";
const CACHING_IS_AUTOMATIC: &str = "Prompts are cached automatically.";

pub fn body(endpoint: Endpoint) -> &'static Table {
    match endpoint {
        Endpoint::Chat => &CHAT,
        Endpoint::Completions => &COMPLETIONS,
        Endpoint::Responses => &responses::BODY,
        Endpoint::Messages => &messages::BODY,
        Endpoint::Embeddings => &EMBEDDINGS,
    }
}

/// The optional fields of a chat or an embeddings request that have an effect on this model.
pub fn parameters(model: &Model) -> Vec<&'static str> {
    let writes = model.class == Class::Generation;
    let has_effect = |field: &&Field| match field.name {
        "tools" | "tool_choice" | "parallel_tool_calls" => model.tools,
        "reasoning_effort" => model.reasoning,
        _ => matches!((field.action, field.absent), (Action::Pass | Action::Handle, Absent::Allowed)),
    };
    let fields = if writes { &CHAT } else { &EMBEDDINGS }.fields().filter(has_effect);
    // OpenRouter's word for a `response_format` with a schema.
    fields.map(|field| field.name).chain(writes.then_some("structured_outputs")).collect()
}

const fn pass(name: &'static str, shape: Shape) -> Field {
    Field::new(name, Action::Pass, shape)
}

const fn handle(name: &'static str, shape: Shape) -> Field {
    Field::new(name, Action::Handle, shape)
}

const fn ignore(name: &'static str, shape: Shape) -> Field {
    Field::new(name, Action::Ignore, shape)
}

const fn refuse(name: &'static str, instead: &'static str) -> Field {
    Field::new(name, Action::Refuse, OwnValue).note(instead)
}

static CHAT: Table = Table::of(&[BOTH, CHAT_ONLY]).ruled(rules::chat);
static COMPLETIONS: Table = Table::of(&[BOTH, COMPLETIONS_ONLY]).ruled(rules::completions);

pub static BOTH: &[Field] = &[
    MODEL,
    handle("stream", Bool).slot(Slot::Stream),
    handle("stream_options", Object(&STREAM_OPTIONS)).note("It has no effect without `stream`."),
    handle("max_tokens", Integer(1, i64::MAX)).slot(Slot::MaxTokens).note("The gateway may lower it."),
    handle("min_tokens", Integer(0, i64::MAX))
        .slot(Slot::MinTokens)
        .note("It is lowered with the output limit."),
    pass("temperature", Number(0.0, 2.0)),
    pass("top_p", Number(0.0, 1.0)),
    pass("top_k", Integer(-1, i32::MAX as i64)),
    pass("min_p", Number(0.0, 1.0)),
    pass("n", Integer(1, MAX_N)).slot(Slot::N).note("The model and your account also cap prompts × `n`."),
    pass("stop", TextOr(&STOP, &STOPS)),
    pass("seed", Integer(i64::MIN, i64::MAX)),
    pass("frequency_penalty", Number(-2.0, 2.0)),
    pass("presence_penalty", Number(-2.0, 2.0)),
    pass("repetition_penalty", Number(0.0, 100.0)),
    pass("logit_bias", LogitBias),
    pass("response_format", Object(&RESPONSE_FORMAT)),
    pass("ignore_eos", Bool),
    ignore("user", Text),
    refuse("structured_outputs", USE_RESPONSE_FORMAT),
    refuse("guided_*", USE_RESPONSE_FORMAT),
];

pub static CHAT_ONLY: &[Field] = &[
    pass("messages", List { of: &Object(&MESSAGE), min: 1, max: MAX_MESSAGES }).required(),
    pass("tools", List { of: &Object(&TOOL), min: 0, max: MAX_TOOLS }).slot(Slot::Tools),
    pass("tool_choice", TextOr(&Choice(&["none", "auto", "required"]), &Object(&TOOL_CHOICE)))
        .slot(Slot::ToolChoice),
    pass("parallel_tool_calls", Bool),
    pass("logprobs", Bool).slot(Slot::Logprobs),
    pass("top_logprobs", Integer(0, MAX_LOGPROBS)).slot(Slot::TopLogprobs).note("It needs `logprobs`."),
    pass("reasoning_effort", EFFORT),
    pass("chat_template_kwargs", TemplateVariables)
        .note("The model's registry entry lists its variables; by default only `enable_thinking`."),
    handle("max_completion_tokens", Integer(1, i64::MAX))
        .slot(Slot::MaxCompletionTokens)
        .note("It means the same as `max_tokens`, and must not differ from it."),
    ignore("safety_identifier", Text),
    ignore("metadata", OwnObject),
    ignore("prediction", OwnObject),
    ignore("prompt_cache_key", Text).note(CACHING_IS_AUTOMATIC),
    ignore("prompt_cache_retention", Text).note(CACHING_IS_AUTOMATIC),
    ignore("prompt_cache_*", OwnValue).note(CACHING_IS_AUTOMATIC),
    ignore("store", False).note("Completions are never stored."),
    ignore("service_tier", Choice(&["auto", "default"])).note("Your account's tier sets the priority."),
    ignore("modalities", List { of: &Choice(&["text"]), min: 1, max: 1 }).note("Only text is generated."),
    ignore("verbosity", Choice(&["medium"])).note("Ask for a length in the prompt."),
    refuse("audio", "Only text is generated; leave it out."),
    refuse("web_search_options", "Offer search as a function in `tools`."),
    refuse("functions", "Use `tools`."),
    refuse("function_call", "Use `tool_choice`."),
];

pub static COMPLETIONS_ONLY: &[Field] = &[
    pass("prompt", Prompt).required().slot(Slot::Prompt),
    pass("echo", Bool).slot(Slot::Echo),
    pass("logprobs", Integer(0, MAX_LOGPROBS)),
    pass("suffix", Text)
        .slot(Slot::Suffix)
        .note("It needs a model that takes one, a text prompt, and no `echo`."),
    ignore("best_of", Integer(1, MAX_N)).slot(Slot::BestOf).note("It must be 1, or equal to `n`."),
];

static EMBEDDINGS: Table = Table::of(&[&[
    MODEL,
    pass("input", TextOr(&Input, &List { of: &Input, min: 1, max: MAX_INPUTS })).required().note(
        "Token ids are refused, since clients send those of another tokenizer. In LangChain, set \
         `check_embedding_ctx_length=False`.",
    ),
    pass("encoding_format", Choice(&["float", "base64"])),
    pass("dimensions", Integer(1, u16::MAX as i64))
        .note("Only a model that was trained for it can shorten its vectors."),
    ignore("user", Text),
]]);

/// The engine's own fields, which chat passes too.
static EXTENSIONS: &[Field] = &[
    pass("top_k", Integer(-1, i32::MAX as i64)),
    pass("min_p", Number(0.0, 1.0)),
    pass("seed", Integer(i64::MIN, i64::MAX)),
    pass("frequency_penalty", Number(-2.0, 2.0)),
    pass("presence_penalty", Number(-2.0, 2.0)),
    pass("repetition_penalty", Number(0.0, 100.0)),
    pass("min_tokens", Integer(0, i64::MAX)),
    pass("ignore_eos", Bool),
    pass("chat_template_kwargs", TemplateVariables),
];

/// Those that mean in every dialect what they mean in chat.
pub fn common_names() -> impl Iterator<Item = &'static str> {
    EXTENSIONS.iter().map(|field| field.name).chain(["temperature", "top_p"])
}

/// The `type` of one kind of a [`Shape::Tagged`].
const fn tag(kinds: &'static [&'static str]) -> Field {
    pass("type", Choice(kinds)).required()
}

static STREAM_OPTIONS: Table = Table::of(&[&[
    handle("include_usage", Bool).slot(Slot::IncludeUsage).note("It adds a last chunk with the totals."),
    handle("continuous_usage_stats", Bool)
        .slot(Slot::ContinuousUsage)
        .note("With `include_usage`, it puts running usage in every chunk."),
    handle("include_obfuscation", Bool)
        .slot(Slot::IncludeObfuscation)
        .note("It pads the stream. `false` does not undo a tenant's `padding`."),
]]);

static RESPONSE_FORMAT: Table = Table::of(&[&[
    pass("type", Choice(&["text", "json_object", "json_schema"])).required().slot(Slot::FormatType),
    pass("json_schema", Object(&JSON_SCHEMA))
        .slot(Slot::FormatSchema)
        .note("It goes with the type of that name."),
]])
.ruled(rules::response_format);

static JSON_SCHEMA: Table = Table::of(&[&[
    pass("name", NAME).required(),
    pass("description", Text),
    pass("schema", OwnObject).note(OWN_DATA),
    pass("strict", Bool),
]]);

static MESSAGE: Table = Table::of(&[&[
    pass("role", Choice(&["system", "developer", "user", "assistant", "tool"]))
        .required()
        .slot(Slot::Role)
        .note("In place of \"function\", use \"tool\"."),
    pass("content", TextOr(&Text, &List { of: &Object(&PART), min: 0, max: MAX_PARTS })),
    pass("name", Text),
    pass("tool_call_id", Text).slot(Slot::ToolCallId).note("The role \"tool\" needs it."),
    pass("tool_calls", List { of: &Object(&TOOL_CALL), min: 0, max: MAX_TOOLS }),
    pass("refusal", Text),
    pass("reasoning", Text),
    pass("reasoning_content", Text),
    ignore("annotations", OwnList),
    ignore("parsed", OwnValue),
    ignore("provider_specific_fields", OwnObject),
    refuse("audio", NO_AUDIO),
    refuse("function_call", "Use `tool_calls`."),
]])
.ruled(rules::message)
.printed(Printed::Item);

static PART: Table = Table::of(&[&[
    pass("type", Choice(&["text", "refusal", "image_url"]))
        .required()
        .slot(Slot::PartType)
        .note("A part has the one field that its type names. Send audio and files as text."),
    pass("text", Text).slot(Slot::PartText),
    pass("refusal", Text).slot(Slot::PartRefusal),
    pass("image_url", Object(&IMAGE)).slot(Slot::PartImage).note("It needs a model with vision."),
    ignore("cache_control", OwnObject).note(CACHING_IS_AUTOMATIC),
    ignore("prompt_cache_breakpoint", OwnValue).note(CACHING_IS_AUTOMATIC),
    refuse("input_audio", NO_AUDIO),
    refuse("file", "Send the file's contents as text."),
    refuse("uuid", "Send the image itself each time."),
]])
.ruled(rules::part)
.printed(Printed::Item);

static IMAGE: Table = Table::of(&[&[
    pass("url", DataUrl).required().note(NO_REMOTE_IMAGES),
    pass("detail", Choice(&["auto", "low", "high"])),
]]);

static TOOL_CALL: Table = Table::of(&[&[
    pass("id", Text).required(),
    pass("type", Choice(&["function"])).or("\"function\"").note(NO_CUSTOM_TOOLS),
    pass("function", Object(&INVOCATION)).required(),
    ignore("index", Integer(0, i64::MAX)),
    refuse("custom", NO_CUSTOM_TOOLS),
]])
.printed(Printed::Item);

static INVOCATION: Table = Table::of(&[&[
    pass("name", Text).required(),
    pass("arguments", Arguments).or("\"{}\"").note(OWN_DATA),
    ignore("parsed_arguments", OwnValue),
]]);

static TOOL: Table = Table::of(&[&[
    pass("type", Choice(&["function"])).or("\"function\"").note(NO_CUSTOM_TOOLS),
    pass("function", Object(&FUNCTION)).required(),
    refuse("custom", NO_CUSTOM_TOOLS),
]])
.printed(Printed::Tool);

static FUNCTION: Table = Table::of(&[&[
    pass("name", NAME).required(),
    pass("description", Text),
    pass("parameters", Parameters).note(OWN_DATA),
    pass("strict", Bool),
]]);

static TOOL_CHOICE: Table = Table::of(&[&[
    pass("type", Choice(&["function"])).or("\"function\"").note(NO_CUSTOM_TOOLS),
    pass("function", Object(&CHOSEN_FUNCTION)).required(),
    refuse("custom", NO_CUSTOM_TOOLS),
]]);

static CHOSEN_FUNCTION: Table = Table::of(&[&[pass("name", NAME).required()]]);
