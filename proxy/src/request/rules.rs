//! The checks that span several fields of one object.

use super::schema::{Slot, Slots};
use crate::json::decode;

type Verdict = Result<(), (&'static str, &'static str)>;

fn refuse_if(wrong: bool, field: &'static str, complaint: &'static str) -> Verdict {
    if wrong { Err((field, complaint)) } else { Ok(()) }
}

pub fn chat(slots: &mut Slots<'_>) -> Verdict {
    let limits = slots.get(Slot::MaxTokens).zip(slots.get(Slot::MaxCompletionTokens));
    let differ = limits.is_some_and(|(old, new)| old != new);
    refuse_if(differ, "max_tokens", "differs from `max_completion_tokens`. Send only one.")?;
    let lonely = slots.count(Slot::TopLogprobs) > Some(0) && !slots.is_true(Slot::Logprobs);
    refuse_if(lonely, "top_logprobs", "needs `logprobs` to be true.")?;
    let forced =
        slots.get(Slot::ToolChoice).is_some_and(|json| json.starts_with('{') || decode(json) == "required");
    refuse_if(
        forced && slots.get(Slot::Tools).is_none(),
        "tool_choice",
        "demands a call, so send `tools` too.",
    )?;
    minimum(slots)
}

pub fn completions(slots: &mut Slots<'_>) -> Verdict {
    let ranks = slots
        .count(Slot::BestOf)
        .is_some_and(|best_of| best_of != 1 && Some(best_of) != slots.count(Slot::N));
    refuse_if(ranks, "best_of", "must be 1, or equal to `n`. Ask for `n` choices and rank them yourself.")?;
    if slots.get(Slot::Suffix).is_some() {
        refuse_if(slots.is_true(Slot::Echo), "suffix", "cannot go with `echo`. Leave one out.")?;
        let is_text = slots.get(Slot::Prompt).is_some_and(|json| json.contains('"'));
        refuse_if(!is_text, "suffix", "cannot go with token ids. Send the prompt as text.")?;
    }
    minimum(slots)
}

fn minimum(slots: &Slots<'_>) -> Verdict {
    let limit = slots.count(Slot::MaxTokens).or(slots.count(Slot::MaxCompletionTokens));
    let above = slots.count(Slot::MinTokens).zip(limit).is_some_and(|(min, max)| min > max);
    refuse_if(above, "min_tokens", "is above the output limit. Lower it.")
}

pub fn response_format(slots: &mut Slots<'_>) -> Verdict {
    let wanted = slots.text(Slot::FormatType).as_deref() == Some("json_schema");
    let given = slots.get(Slot::FormatSchema).is_some();
    refuse_if(wanted != given, "json_schema", "must be given if `type` is \"json_schema\", and only then.")
}

pub fn message(slots: &mut Slots<'_>) -> Verdict {
    let has_id = slots.take(Slot::ToolCallId).is_some();
    let is_result = slots.text(Slot::Role).as_deref() == Some("tool");
    refuse_if(is_result && !has_id, "tool_call_id", "is required when the role is \"tool\".")
}

/// The engine decides what a part is from the fields that it has, whatever its type says.
pub fn part(slots: &mut Slots<'_>) -> Verdict {
    let kind = slots.text(Slot::PartType).unwrap_or_default();
    for (name, slot) in
        [("text", Slot::PartText), ("refusal", Slot::PartRefusal), ("image_url", Slot::PartImage)]
    {
        let given = slots.take(slot).is_some();
        refuse_if(
            given && kind != name,
            name,
            "does not belong in a part of this type. Give it a part of its own.",
        )?;
        refuse_if(!given && kind == name, name, "is required in a part of this type.")?;
    }
    Ok(())
}
