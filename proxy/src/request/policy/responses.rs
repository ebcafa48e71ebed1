//! The field policy of `/v1/responses`. What passes is translated to chat.

use super::*;

const STATELESS: &str =
    "Nothing is stored, so send the whole conversation in `input`, with each reply's `output`.";
const NO_HOSTED_TOOLS: &str =
    "Hosted and custom tools are not served; offer a function, and run it yourself.";
const ID: Field = ignore("id", Text);
const STATUS: Field = ignore("status", Text);
const CONTENT: Shape =
    TextOr(&Text, &List { of: &Tagged(&[&TEXT, &REFUSAL, &IMAGE]), min: 0, max: MAX_PARTS });
const CONTENT_NOTE: &str = "Send audio and files as text.";

pub static BODY: Table = Table::of(&[
    &[
        MODEL,
        handle("stream", Bool).slot(Slot::Stream),
        handle("stream_options", Object(&STREAM_OPTIONS)),
        pass("instructions", Text).note("It becomes a first message with the role \"system\"."),
        pass("input", TextOr(&Text, &List { of: &Tagged(ITEMS), min: 1, max: MAX_MESSAGES }))
            .required()
            .note(NO_HOSTED_TOOLS),
        pass("max_output_tokens", Integer(1, i64::MAX)).note("The gateway may lower it."),
        pass("temperature", Number(0.0, 2.0)),
        pass("top_p", Number(0.0, 1.0)),
        pass("tools", List { of: &Tagged(&[&FUNCTION]), min: 0, max: MAX_TOOLS }).note(NO_HOSTED_TOOLS),
        pass("tool_choice", TextOr(&Choice(&["none", "auto", "required"]), &Tagged(&[&CHOSEN]))),
        pass("parallel_tool_calls", Bool),
        pass("text", Object(&TEXT_OPTIONS)),
        pass("reasoning", Object(&REASONING_OPTIONS)),
        handle("metadata", OwnObject).slot(Slot::Metadata).note("It comes back in the reply."),
        ignore("store", False).note(STATELESS),
        ignore("background", False)
            .note("Nothing is stored to fetch later; set `stream`, and keep the connection open."),
        ignore("truncation", Choice(&["disabled"])).note("No input is ever dropped; shorten it yourself."),
        ignore("include", List { of: &Choice(&["reasoning.encrypted_content"]), min: 0, max: 8 })
            .note("Reasoning comes as text. For log probabilities, use chat completions."),
        ignore("top_logprobs", Integer(0, 0)).note("For log probabilities, use chat completions."),
        ignore("max_tool_calls", Integer(0, i64::MAX)).note("It bounds only hosted tools."),
        ignore("service_tier", Choice(&["auto", "default"])).note("Your account's tier sets the priority."),
        ignore("user", Text),
        ignore("safety_identifier", Text),
        ignore("client_metadata", OwnObject),
        ignore("prompt_cache_*", OwnValue).note(CACHING_IS_AUTOMATIC),
        refuse("stop", "Use chat completions, which has it."),
        refuse("previous_response_id", STATELESS),
        refuse("conversation", STATELESS),
        refuse("prompt", "No prompt is stored; send its text in `instructions`."),
        refuse("context_management", "No input is ever compacted; shorten it yourself."),
    ],
    EXTENSIONS,
]);

static STREAM_OPTIONS: Table = Table::of(&[&[
    handle("include_obfuscation", Bool).slot(Slot::IncludeObfuscation).note("It pads the stream."),
    ignore("include_usage", Bool).note("The last event always has the usage."),
]]);

static ITEMS: &[&Table] = &[&MESSAGE, &CALL, &CALL_OUTPUT, &REASONING, &REFERENCE];

static MESSAGE: Table = Table::of(&[&[
    tag(&["message"]).or("\"message\""),
    pass("role", Choice(&["system", "developer", "user", "assistant"])).required(),
    pass("content", CONTENT).note(CONTENT_NOTE),
    ID,
    STATUS,
    ignore("phase", Text),
]]);

static CALL: Table = Table::of(&[&[
    tag(&["function_call"]),
    pass("call_id", Text).required(),
    pass("name", Text).required(),
    pass("arguments", Arguments).or("\"{}\"").note(OWN_DATA),
    ID,
    STATUS,
    ignore("parsed_arguments", OwnValue),
]]);

static CALL_OUTPUT: Table = Table::of(&[&[
    tag(&["function_call_output"]),
    pass("call_id", Text).required(),
    pass("output", CONTENT).note(CONTENT_NOTE),
    ID,
    STATUS,
    ignore("name", Text),
]]);

static REASONING: Table = Table::of(&[&[
    tag(&["reasoning"]),
    pass("content", List { of: &Tagged(&[&THOUGHT]), min: 0, max: MAX_PARTS }),
    pass("summary", List { of: &Tagged(&[&THOUGHT]), min: 0, max: MAX_PARTS })
        .note("It counts only without `content`."),
    ID,
    STATUS,
    ignore("encrypted_content", Text),
]]);

static THOUGHT: Table =
    Table::of(&[&[tag(&["reasoning_text", "summary_text"]), pass("text", Text).required()]]);

static REFERENCE: Table = Table::of(&[&[
    tag(&["item_reference"]),
    pass("id", Text).required().note(
        "One to reasoning, or to the words just before a tool call, is left out. Any other is refused.",
    ),
]]);

static TEXT: Table = Table::of(&[&[
    tag(&["input_text", "output_text", "text"]),
    pass("text", Text).required(),
    ignore("annotations", OwnList),
    ignore("logprobs", OwnList),
    ignore("parsed", OwnValue),
    ignore("prompt_cache_breakpoint", OwnValue).note(CACHING_IS_AUTOMATIC),
]]);

static REFUSAL: Table = Table::of(&[&[tag(&["refusal"]), pass("refusal", Text).required()]]);

static IMAGE: Table = Table::of(&[&[
    tag(&["input_image"]),
    pass("image_url", DataUrl).required().note(NO_REMOTE_IMAGES),
    ignore("detail", Choice(&["auto", "low", "high", "original"])),
    ignore("prompt_cache_breakpoint", OwnValue).note(CACHING_IS_AUTOMATIC),
    refuse("file_id", "No file is stored; send the image in base64."),
]]);

static FUNCTION: Table = Table::of(&[&[
    tag(&["function"]),
    pass("name", NAME).required(),
    pass("description", Text),
    pass("parameters", Parameters).note(OWN_DATA),
    pass("strict", Bool),
    ignore("defer_loading", False).note("Every tool is in the prompt."),
    refuse("function", "Here `name` and `parameters` go beside `type`."),
]]);

static CHOSEN: Table = Table::of(&[&[tag(&["function"]), pass("name", NAME).required()]]);

static TEXT_OPTIONS: Table = Table::of(&[&[
    pass("format", Tagged(&[&PLAIN_FORMAT, &SCHEMA_FORMAT])),
    ignore("verbosity", Choice(&["medium"])).note("Ask for a length in the prompt."),
]]);

static PLAIN_FORMAT: Table = Table::of(&[&[tag(&["text", "json_object"])]]);

static SCHEMA_FORMAT: Table = Table::of(&[&[
    tag(&["json_schema"]),
    pass("name", NAME).required(),
    pass("description", Text),
    pass("schema", OwnObject).note(OWN_DATA),
    pass("strict", Bool),
]]);

static REASONING_OPTIONS: Table = Table::of(&[&[
    pass("effort", EFFORT),
    ignore("summary", Text).note("The reasoning always comes whole."),
    ignore("generate_summary", Text),
]]);
