//! The field policy of `/v1/messages`. What passes is translated to chat.

use super::*;

const NO_HOSTED_TOOLS: &str =
    "Server tools are not served; offer a tool with an `input_schema`, and run it yourself.";
const CACHE_CONTROL: Field = ignore("cache_control", OwnObject).note(CACHING_IS_AUTOMATIC);
const MAX_TOKENS: Field = pass("max_tokens", Integer(1, i64::MAX)).note("The gateway may lower it.");

pub static BODY: Table = Table::of(&[
    &[MODEL, MAX_TOKENS.required(), handle("stream", Bool).slot(Slot::Stream)],
    PROMPT,
    EXTENSIONS,
]);
/// Of `/v1/messages/count_tokens`.
pub static COUNT_TOKENS: Table = Table::of(&[&[MODEL, MAX_TOKENS], PROMPT, EXTENSIONS]);

static PROMPT: &[Field] = &[
    pass("messages", List { of: &Object(&MESSAGE), min: 1, max: MAX_MESSAGES })
        .required()
        .note("The last cannot be the assistant's."),
    pass("system", TextOr(&Text, &List { of: &Tagged(&[&TEXT]), min: 0, max: MAX_PARTS })),
    pass("temperature", Number(0.0, 2.0)),
    pass("top_p", Number(0.0, 1.0)),
    pass("stop_sequences", STOPS),
    pass("tools", List { of: &Tagged(&[&TOOL]), min: 0, max: MAX_TOOLS }).note(NO_HOSTED_TOOLS),
    pass("tool_choice", Tagged(&[&ANY_TOOL, &ONE_TOOL])),
    pass("thinking", Object(&THINKING_OPTIONS)).note("Without it, the model does as it usually does."),
    pass("output_config", Object(&OUTPUT_CONFIG)),
    pass("output_format", Object(&FORMAT)).note("It means the same as `output_config.format`."),
    ignore("metadata", OwnObject),
    ignore("service_tier", Choice(&["auto", "standard_only"])).note("Your account's tier sets the priority."),
    ignore("context_management", OwnObject).note("No input is ever cleared or compacted."),
    CACHE_CONTROL,
    refuse("thread", "Nothing is stored, so send the whole conversation in `messages`."),
    refuse("container", NO_HOSTED_TOOLS),
    refuse("mcp_servers", "The gateway calls no server; offer its tools in `tools`, and run them yourself."),
];

static MESSAGE: Table = Table::of(&[&[
    pass("role", Choice(&["user", "assistant", "system"])).required(),
    pass("content", TextOr(&Text, &List { of: &Tagged(BLOCKS), min: 0, max: MAX_PARTS }))
        .required()
        .note("Send documents as text."),
]]);

static BLOCKS: &[&Table] = &[&TEXT, &IMAGE, &TOOL_USE, &TOOL_RESULT, &THINKING, &REDACTED];

static TEXT: Table = Table::of(&[&[
    tag(&["text"]),
    pass("text", Text).required(),
    ignore("citations", OwnList),
    ignore("parsed_output", OwnValue),
    CACHE_CONTROL,
]]);

static IMAGE: Table = Table::of(&[&[
    tag(&["image"]),
    pass("source", Tagged(&[&SOURCE])).required().note(NO_REMOTE_IMAGES),
    CACHE_CONTROL,
]]);

static SOURCE: Table = Table::of(&[&[
    tag(&["base64"]),
    pass("media_type", Choice(&["image/png", "image/jpeg", "image/gif", "image/webp"])).required(),
    pass("data", ImageData).required().note("It needs a model with vision."),
]]);

static TOOL_USE: Table = Table::of(&[&[
    tag(&["tool_use"]),
    pass("id", Text).required(),
    pass("name", Text).required(),
    pass("input", Parameters).or("{}").note(OWN_DATA),
    ignore("caller", OwnObject),
    CACHE_CONTROL,
]]);

static TOOL_RESULT: Table = Table::of(&[&[
    tag(&["tool_result"]),
    pass("tool_use_id", Text).required(),
    pass("content", TextOr(&Text, &List { of: &Tagged(&[&TEXT, &IMAGE]), min: 0, max: MAX_PARTS })),
    ignore("is_error", Bool).note("Say so in the content."),
    CACHE_CONTROL,
]]);

static THINKING: Table = Table::of(&[&[
    tag(&["thinking"]),
    pass("thinking", Text).required(),
    ignore("signature", Text),
    CACHE_CONTROL,
]]);

static REDACTED: Table = Table::of(&[&[tag(&["redacted_thinking"]), ignore("data", Text)]]);

static TOOL: Table = Table::of(&[&[
    tag(&["custom"]).or("\"custom\""),
    pass("name", NAME).required(),
    pass("description", Text),
    pass("input_schema", Parameters).note(OWN_DATA),
    pass("strict", Bool),
    ignore("eager_input_streaming", Bool).note("A call's input is always streamed as it is written."),
    ignore("defer_loading", Bool).note("Every tool is in the prompt."),
    ignore("input_examples", OwnList),
    ignore("allowed_callers", OwnList),
    CACHE_CONTROL,
]]);

const SERIAL: Field = pass("disable_parallel_tool_use", Bool);
static ANY_TOOL: Table = Table::of(&[&[tag(&["auto", "any", "none"]), SERIAL]]);
static ONE_TOOL: Table = Table::of(&[&[tag(&["tool"]), pass("name", NAME).required(), SERIAL]]);

static THINKING_OPTIONS: Table = Table::of(&[&[
    tag(&["enabled", "adaptive", "disabled"]).note("It sets chat's `reasoning_effort`."),
    ignore("budget_tokens", Integer(0, i64::MAX)).note("Only `max_tokens` bounds the thinking."),
    ignore("display", Text).note("The thinking always comes whole."),
]]);

static OUTPUT_CONFIG: Table = Table::of(&[&[
    pass("effort", EFFORT).note("It counts while `thinking` is on, and is \"medium\" if absent."),
    pass("format", Object(&FORMAT)),
]]);

static FORMAT: Table =
    Table::of(&[&[tag(&["json_schema"]), pass("schema", OwnObject).required().note(OWN_DATA)]]);
