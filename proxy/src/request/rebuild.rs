//! Walks a body along the policy's tables, and writes out what passes, key by key.

use std::{borrow::Cow, collections::HashSet, fmt::Write, ops::Range};

use saltgate_tokens::Outline;
use smallvec::SmallVec;

use super::{
    policy::RESERVED,
    schema::{Absent, Action, Field, Printed, Slot, Slots, Table},
};
use crate::{json::Scanner, refusal::Refusal};

/// How much of a name that the client made up is quoted back, and compared with known names.
const MAX_QUOTED_BYTES: usize = 64;
/// The most names in one object that no table lists. Only a null, or a wildcard, lets one through.
const MAX_UNLISTED: usize = 1024;
/// How alike two names must be, by Jaro-Winkler similarity, for one to be offered as a hint.
const HINT_SIMILARITY: f64 = 0.7;
/// A conversation differs from others within so many messages.
const FIRST_MESSAGES: usize = 8;

/// Room for `,"uuid":"…"`, with 64 hexadecimal digits.
pub const IMAGE_TAG_BYTES: usize = 74;

/// What the walk learns that depends on the model or its pool, and so is judged later.
#[derive(Default)]
pub struct Findings {
    pub outline: Outline,
    pub prompts: Vec<Prompt>,
    /// Where `messages` or `prompt` lies in the rebuilt body, and where each of the first messages ends.
    pub prompt_span: Range<usize>,
    pub message_ends: SmallVec<[u32; FIRST_MESSAGES]>,
    pub images: u64,
    /// Where each `image_url` lies in the rebuilt body. [`IMAGE_TAG_BYTES`] of spaces follow it.
    pub image_spans: Vec<Range<usize>>,
    /// The path of the first image.
    pub first_image: Option<String>,
    /// The names in `chat_template_kwargs`.
    pub variables: Vec<String>,
    /// The highest token id, and the field that has it.
    pub highest_token: Option<(u32, &'static str)>,
}

pub enum Prompt {
    /// Where its JSON string lies in the rebuilt body.
    Text(Range<usize>),
    Ids(u64),
}

pub enum Step<'a> {
    Name(Cow<'a, str>),
    Index(usize),
}

pub struct Rebuilder<'a> {
    pub scanner: Scanner<'a>,
    pub out: String,
    pub findings: Findings,
    /// As deep as the tables nest, whatever the input.
    pub path: Vec<Step<'a>>,
    /// The advice of the innermost field.
    pub note: &'static str,
    slots: Slots<'a>,
}

pub fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_QUOTED_BYTES)]
}

impl<'a> Rebuilder<'a> {
    pub fn run(table: &Table, body: &'a str) -> Result<(String, Slots<'a>, Findings), Refusal> {
        let mut this = Self {
            scanner: Scanner::new(body),
            out: String::with_capacity(body.len()),
            findings: Findings::default(),
            path: Vec::with_capacity(8),
            note: "",
            slots: Slots::default(),
        };
        if this.scanner.peek() != b'{' {
            return Err(Refusal::Invalid {
                param: None,
                message: "The body must be a JSON object.".to_owned(),
            });
        }
        this.object(table)?;
        this.scanner.finish()?;
        Ok((this.out, this.slots, this.findings))
    }

    pub fn object(&mut self, table: &Table) -> Result<(), Refusal> {
        // One bit for each of the table's fields: named at all, and given a value.
        let (mut named, mut given) = (0u64, 0u64);
        let mut unlisted = HashSet::new();
        self.members(|this, name| {
            if let Some((index, field)) = table.fields().enumerate().find(|(_, field)| field.name == name) {
                if named & (1 << index) != 0 {
                    return Err(this.repeated());
                }
                named |= 1 << index;
                given |= u64::from(this.field(field)?) << index;
                return Ok(());
            }
            this.unlisted(table, name, &mut unlisted)
        })?;
        for (_, field) in table.fields().enumerate().filter(|(index, _)| given & (1 << index) == 0) {
            match field.absent {
                Absent::Allowed => {}
                Absent::Refused => return Err(self.refuse_field(field.name, "is required.")),
                Absent::Becomes(json) => {
                    self.write_name(field.name);
                    self.out.push_str(json);
                }
            }
        }
        self.out.push('}');
        match table.printed {
            Printed::Nothing => {}
            Printed::Item => {
                self.findings.outline.items += 1;
                let (is_message, ends) = (self.path.len() == 2, &mut self.findings.message_ends);
                if is_message && ends.len() < FIRST_MESSAGES {
                    ends.push(self.out.len() as u32);
                }
            }
            Printed::Tool => self.findings.outline.tools += 1,
        }
        let verdict = table.rule.map_or(Ok(()), |rule| rule(&mut self.slots));
        verdict.map_err(|(name, complaint)| self.refuse_field(name, complaint))
    }

    /// Opens an object in both input and output, and calls `member` at each value with its name on the path.
    /// The caller closes the output.
    pub fn members(
        &mut self,
        mut member: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.scanner.expect("{")?;
        self.out.push('{');
        let mut first = true;
        while self.scanner.next("}", std::mem::take(&mut first))? {
            let name = self.scanner.name()?;
            self.path.push(Step::Name(name.clone()));
            member(self, name)?;
            self.path.pop();
        }
        Ok(())
    }

    /// Whether the field has a value: null has none.
    fn field(&mut self, field: &Field) -> Result<bool, Refusal> {
        if self.scanner.eat("null") {
            return Ok(false);
        }
        if field.action == Action::Refuse {
            return Err(self.refuse(&format!("is not supported. {}", field.note)));
        }
        let (mark, written, outline) = (self.scanner.mark(), self.out.len(), self.findings.outline);
        self.write_name(field.name);
        let value_at = self.out.len();
        self.note = field.note;
        self.value(field.shape)?;
        if self.path.len() == 1 && matches!(field.name, "messages" | "prompt") {
            // Without the closing bracket or quote, it is a prefix of the next turn's.
            self.findings.prompt_span = value_at..self.out.len() - 1;
        }
        if matches!(field.slot, Some(Slot::PartImage)) {
            self.findings.image_spans.push(value_at..self.out.len());
            self.out.push_str(&" ".repeat(IMAGE_TAG_BYTES));
        }
        // An empty list that passes says no more than its absence, and some engines refuse one.
        let empty = &self.out[value_at..] == "[]";
        if field.action != Action::Pass || empty {
            self.out.truncate(written);
            self.findings.outline = outline;
        }
        if let Some(slot) = field.slot.filter(|_| !empty) {
            self.slots.set(slot, self.scanner.since(mark));
        }
        Ok(true)
    }

    fn unlisted(
        &mut self,
        table: &Table,
        name: Cow<'a, str>,
        seen: &mut HashSet<Cow<'a, str>>,
    ) -> Result<(), Refusal> {
        if seen.len() == MAX_UNLISTED {
            return Err(
                self.refuse(&format!("is one of more than {MAX_UNLISTED} unknown fields. Leave them out."))
            );
        }
        if !seen.insert(name.clone()) {
            return Err(self.repeated());
        }
        let matches =
            |field: &&Field| field.name.strip_suffix('*').is_some_and(|stem| name.starts_with(stem));
        if let Some(field) = table.fields().find(matches) {
            return self.field(field).map(drop);
        }
        if self.scanner.eat("null") {
            return Ok(());
        }
        self.check_not_reserved(&name)?;
        let wanted = match shortened(&name).to_ascii_lowercase() {
            // These belong to another endpoint.
            other if ["prompt", "messages", "input"].contains(&other.as_str()) => {
                let input =
                    table.fields().find(|field| matches!(field.name, "prompt" | "messages" | "input"));
                input.map_or(other, |field| field.name.to_owned())
            }
            wanted => wanted,
        };
        let known =
            table.fields().filter(|field| field.action != Action::Refuse && !field.name.ends_with('*'));
        let nearest = known.map(|field| (strsim::jaro_winkler(&wanted, field.name), field.name));
        Err(match nearest.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((similarity, name)) if similarity >= HINT_SIMILARITY => {
                self.refuse(&format!("is not a known field. Did you mean `{name}`?"))
            }
            _ => self.refuse("is not a known field. Leave it out."),
        })
    }

    pub fn check_not_reserved(&self, name: &str) -> Result<(), Refusal> {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
        }
        if RESERVED.iter().any(|reserved| letters(reserved).eq(letters(name))) {
            return Err(self.refuse("is set by the gateway, never by a client. Leave it out."));
        }
        Ok(())
    }

    /// `name` needs no escaping.
    pub fn write_name(&mut self, name: &str) {
        self.write_comma();
        self.out.extend(["\"", name, "\":"]);
    }

    /// Separates this element from the last, if there was one.
    pub fn write_comma(&mut self) {
        if !self.out.ends_with(['{', '[']) {
            self.out.push(',');
        }
    }

    pub fn param(&self) -> String {
        let mut param = String::new();
        for (depth, step) in self.path.iter().enumerate() {
            let _ = match step {
                Step::Name(name) if depth == 0 => write!(param, "{}", shortened(name)),
                Step::Name(name) => write!(param, ".{}", shortened(name)),
                Step::Index(index) => write!(param, "[{index}]"),
            };
        }
        param
    }

    /// Refuses the value that the path has reached. `complaint` continues a sentence that starts with the path.
    pub fn refuse(&self, complaint: &str) -> Refusal {
        let param = self.param();
        let message = format!("`{param}` {}", complaint.trim_end());
        Refusal::invalid(param, message)
    }

    pub fn repeated(&self) -> Refusal {
        self.refuse("appears twice. Send it once.")
    }

    fn refuse_field(&mut self, name: &'static str, complaint: &str) -> Refusal {
        self.path.push(Step::Name(name.into()));
        self.refuse(complaint)
    }
}
