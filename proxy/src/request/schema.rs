//! The terms in which the field policy is written.

use std::{borrow::Cow, fmt};

use crate::json;

/// What becomes of a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Checked and copied.
    Pass,
    /// Checked and read; the gateway writes the engine's value itself.
    Handle,
    /// Checked and dropped.
    Ignore,
    Refuse,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Bool,
    False,
    Integer(i64, i64),
    Number(f64, f64),
    Text,
    /// From one byte to this many.
    Short(usize),
    Choice(&'static [&'static str]),
    Object(&'static Table),
    /// An object of one of several kinds. Each table's first field is `type`, and has the names of its kind.
    Tagged(&'static [&'static Table]),
    List {
        of: &'static Shape,
        min: usize,
        max: usize,
    },
    /// A string, or else the second shape.
    TextOr(&'static Shape, &'static Shape),
    /// The user's own data, never looked into: an object, a list, or anything.
    OwnObject,
    OwnList,
    OwnValue,
    /// The user's own object, which the chat template prints.
    Parameters,
    /// A string of the user's own JSON, which the chat template prints.
    Arguments,
    DataUrl,
    /// An image in base64.
    ImageData,
    /// One text to embed.
    Input,
    Prompt,
    LogitBias,
    TemplateVariables,
}

#[derive(Clone, Copy)]
pub enum Absent {
    Allowed,
    Refused,
    /// The engine insists on the field, so it gets this JSON.
    Becomes(&'static str),
}

#[derive(Clone, Copy)]
pub struct Field {
    /// A final `*` stands for any ending.
    pub name: &'static str,
    pub action: Action,
    pub shape: Shape,
    pub absent: Absent,
    pub slot: Option<Slot>,
    /// Advice for the reference page, and for whoever gets the field wrong.
    pub note: &'static str,
}

/// A check across an object's fields. An error is the field at fault and what is wrong with it.
pub type Rule = fn(&mut Slots<'_>) -> Result<(), (&'static str, &'static str)>;

/// What a chat template makes of one such object.
#[derive(Clone, Copy)]
pub enum Printed {
    Nothing,
    Item,
    Tool,
}

/// The fields of one kind of object: at most 64, over all groups.
pub struct Table {
    pub groups: &'static [&'static [Field]],
    pub rule: Option<Rule>,
    pub printed: Printed,
}

/// A value that a [`Rule`] or the gateway reads.
#[derive(Clone, Copy)]
pub enum Slot {
    Model,
    Stream,
    IncludeUsage,
    ContinuousUsage,
    IncludeObfuscation,
    N,
    BestOf,
    MaxTokens,
    MaxCompletionTokens,
    MinTokens,
    Logprobs,
    TopLogprobs,
    Tools,
    ToolChoice,
    Prompt,
    Echo,
    Suffix,
    FormatType,
    FormatSchema,
    Role,
    ToolCallId,
    Metadata,
    PartType,
    PartText,
    PartRefusal,
    PartImage,
}

/// The JSON of each [`Slot`] that the request has filled.
#[derive(Default)]
pub struct Slots<'a>([Option<&'a str>; Slot::PartImage as usize + 1]);

impl<'a> Slots<'a> {
    pub fn set(&mut self, slot: Slot, json: &'a str) {
        self.0[slot as usize] = Some(json);
    }

    pub fn get(&self, slot: Slot) -> Option<&'a str> {
        self.0[slot as usize]
    }

    /// Empties the slot for the next object of its kind.
    pub fn take(&mut self, slot: Slot) -> Option<&'a str> {
        self.0[slot as usize].take()
    }

    pub fn is_true(&self, slot: Slot) -> bool {
        self.get(slot) == Some("true")
    }

    pub fn text(&self, slot: Slot) -> Option<Cow<'a, str>> {
        self.get(slot).map(json::decode)
    }

    /// An integer that its shape keeps from being negative, held to the range of `u32`.
    pub fn count(&self, slot: Slot) -> Option<u32> {
        let count: i64 = self.get(slot)?.parse().ok()?;
        Some(u32::try_from(count).unwrap_or(u32::MAX))
    }
}

impl Table {
    pub const fn of(groups: &'static [&'static [Field]]) -> Self {
        Self { groups, rule: None, printed: Printed::Nothing }
    }

    pub const fn ruled(self, rule: Rule) -> Self {
        Self { rule: Some(rule), ..self }
    }

    pub const fn printed(self, printed: Printed) -> Self {
        Self { printed, ..self }
    }

    /// What `type` may be, in a table of a [`Shape::Tagged`].
    pub fn kinds(&self) -> &'static [&'static str] {
        match self.fields().next() {
            Some(Field { shape: Shape::Choice(kinds), .. }) => kinds,
            _ => &[],
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field> + use<> {
        self.groups.iter().copied().flatten()
    }
}

impl Field {
    pub const fn new(name: &'static str, action: Action, shape: Shape) -> Self {
        Self { name, action, shape, absent: Absent::Allowed, slot: None, note: "" }
    }

    pub const fn required(self) -> Self {
        Self { absent: Absent::Refused, ..self }
    }

    pub const fn or(self, json: &'static str) -> Self {
        Self { absent: Absent::Becomes(json), ..self }
    }

    pub const fn slot(self, slot: Slot) -> Self {
        Self { slot: Some(slot), ..self }
    }

    pub const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }
}

#[cfg(test)]
impl Shape {
    /// The tables of the objects that such a value may hold, and whether it holds a list of them.
    pub fn tables(self) -> (Vec<&'static Table>, bool) {
        match self {
            Self::Object(table) => (vec![table], false),
            Self::Tagged(tables) => (tables.to_vec(), false),
            Self::List { of, .. } => (of.tables().0, true),
            Self::TextOr(_, other) => other.tables(),
            _ => (Vec::new(), false),
        }
    }
}

/// Completes the sentence "It must be …".
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => f.write_str("true or false"),
            Self::False => f.write_str("false"),
            Self::Integer(i64::MIN, i64::MAX) => f.write_str("a 64-bit integer"),
            Self::Integer(min, i64::MAX) => write!(f, "an integer of at least {min}"),
            Self::Integer(min, max) => write!(f, "an integer from {min} to {max}"),
            Self::Number(min, max) => write!(f, "a number from {min} to {max}"),
            Self::Text | Self::Arguments => f.write_str("a string"),
            Self::Short(max) => write!(f, "a string of 1 to {max} bytes"),
            Self::Choice([only]) => write!(f, "\"{only}\""),
            Self::Choice(choices) => write!(f, "one of \"{}\"", choices.join("\", \"")),
            Self::Object(_) | Self::OwnObject | Self::Parameters => f.write_str("an object"),
            Self::Tagged(tables) => {
                let kinds = Vec::from_iter(tables.iter().flat_map(|table| table.kinds()).copied());
                write!(f, "an object whose `type` is one of \"{}\"", kinds.join("\", \""))
            }
            Self::ImageData => f.write_str("a string of base64"),
            Self::Input => f.write_str("a string that is not empty"),
            Self::List { of, min: 0, max } => write!(f, "a list of at most {max}, each {of}"),
            Self::List { of, min, max } => write!(f, "a list of {min} to {max}, each {of}"),
            Self::TextOr(text, other) => write!(f, "{text}, or {other}"),
            Self::OwnList => f.write_str("a list"),
            Self::OwnValue => f.write_str("any value"),
            Self::DataUrl => f.write_str("a `data:` URL in base64"),
            Self::Prompt => write!(
                f,
                "a string, a list of token ids, or a list of at most {} of one or the other, none of them empty",
                super::values::MAX_PROMPTS
            ),
            Self::LogitBias => write!(
                f,
                "an object of at most {} token ids, each with a number from -100 to 100",
                super::values::MAX_BIASES
            ),
            Self::TemplateVariables => {
                write!(f, "an object of at most {} variables", super::values::MAX_VARIABLES)
            }
        }
    }
}
