//! Checks one value against its shape, and copies it.

use std::collections::HashSet;

use super::{
    rebuild::{Prompt, Rebuilder, Step},
    schema::{Absent, Shape, Table},
};
use crate::{json::decode, refusal::Refusal};

pub const MAX_PROMPTS: usize = 1024;
pub const MAX_BIASES: usize = 1024;
pub const MAX_VARIABLES: usize = 32;

impl<'a> Rebuilder<'a> {
    pub fn value(&mut self, shape: Shape) -> Result<(), Refusal> {
        match (shape, self.scanner.peek()) {
            (Shape::Object(table), b'{') => self.object(table),
            (Shape::Tagged(tables), b'{') => self.tagged(tables),
            (Shape::TextOr(text, _), b'"') => self.value(*text),
            (Shape::TextOr(_, other @ (Shape::Object(_) | Shape::Tagged(_))), b'{')
            | (Shape::TextOr(_, other @ Shape::List { .. }), b'[') => self.value(*other),
            (Shape::List { of, min, max }, b'[') => {
                self.list(shape, min, max, |this| this.value(*of)).map(drop)
            }
            (Shape::Prompt | Shape::Input, b'"') => self.prompt_text(),
            (Shape::Prompt, b'[') => self.prompt_list(),
            (Shape::LogitBias, b'{') => self.logit_bias(),
            (Shape::TemplateVariables, b'{') => self.template_variables(),
            _ => self.leaf(shape).map(drop),
        }
    }

    /// Looks ahead for `type`, which need not come first.
    fn tagged(&mut self, tables: &'static [&'static Table]) -> Result<(), Refusal> {
        let (mut ahead, mut first, mut kind) = (self.scanner.clone(), true, None);
        ahead.expect("{")?;
        while kind.is_none() && ahead.next("}", std::mem::take(&mut first))? {
            let (name, json) = (ahead.name()?, ahead.value()?);
            kind = Some(json).filter(|&json| name == "type" && json != "null").map(decode);
        }
        let fits = |table: &&&Table| match &kind {
            Some(kind) => table.kinds().contains(&&**kind),
            None => table.fields().next().is_some_and(|tag| matches!(tag.absent, Absent::Becomes(_))),
        };
        match tables.iter().find(fits) {
            Some(table) => self.object(table),
            None => Err(self.misfit(Shape::Tagged(tables))),
        }
    }

    /// A value that is copied whole.
    fn leaf(&mut self, shape: Shape) -> Result<&'a str, Refusal> {
        let json = self.scanner.value()?;
        let is_text = json.starts_with('"');
        let fits = match shape {
            Shape::Bool => matches!(json, "true" | "false"),
            Shape::False => json == "false",
            Shape::Integer(min, max) => json.parse().is_ok_and(|n| (min..=max).contains(&n)),
            Shape::Number(min, max) => json.parse().is_ok_and(|n| (min..=max).contains(&n)),
            Shape::Text | Shape::Arguments | Shape::ImageData => is_text,
            Shape::Short(max) => is_text && (1..=max).contains(&decode(json).len()),
            Shape::Choice(choices) => is_text && choices.contains(&&*decode(json)),
            // The engine answers any other with a status that would be held against it.
            Shape::DataUrl => {
                let is_base64 =
                    |(head, _): (&str, &str)| head.starts_with("data:") && head.ends_with(";base64");
                is_text && decode(json).split_once(',').is_some_and(is_base64)
            }
            Shape::OwnObject | Shape::Parameters => json.starts_with('{'),
            Shape::OwnList => json.starts_with('['),
            Shape::OwnValue => true,
            _ => false,
        };
        if !fits {
            return Err(self.misfit(shape));
        }
        let outline = &mut self.findings.outline;
        match shape {
            Shape::Text | Shape::Short(_) => outline.text_bytes += json.len() as u64,
            Shape::Parameters | Shape::Arguments => outline.add_json(json.as_bytes()),
            Shape::DataUrl | Shape::ImageData => {
                self.findings.images += 1;
                if self.findings.first_image.is_none() {
                    self.findings.first_image = Some(self.param());
                }
            }
            _ => {}
        }
        self.out.push_str(json);
        Ok(json)
    }

    /// Returns the list's length.
    fn list(
        &mut self,
        shape: Shape,
        min: usize,
        max: usize,
        mut element: impl FnMut(&mut Self) -> Result<(), Refusal>,
    ) -> Result<usize, Refusal> {
        let (note, mut len) = (self.note, 0);
        self.scanner.expect("[")?;
        self.out.push('[');
        while self.scanner.next("]", len == 0)? {
            if len == max {
                return Err(self.misfit(shape));
            }
            self.write_comma();
            self.path.push(Step::Index(len));
            element(self)?;
            self.path.pop();
            (self.note, len) = (note, len + 1);
        }
        self.out.push(']');
        if len < min { Err(self.misfit(shape)) } else { Ok(len) }
    }

    fn prompt_list(&mut self) -> Result<(), Refusal> {
        let mut ahead = self.scanner.clone();
        ahead.expect("[")?;
        match ahead.peek() {
            b'"' => self.list(Shape::Prompt, 1, MAX_PROMPTS, Self::prompt_text).map(drop),
            b'[' => self.list(Shape::Prompt, 1, MAX_PROMPTS, Self::prompt_ids).map(drop),
            _ => self.prompt_ids(),
        }
    }

    fn prompt_text(&mut self) -> Result<(), Refusal> {
        let start = self.out.len();
        if self.leaf(Shape::Text)? == "\"\"" {
            return Err(self.refuse("is empty. Send some text."));
        }
        self.findings.prompts.push(Prompt::Text(start..self.out.len()));
        Ok(())
    }

    fn prompt_ids(&mut self) -> Result<(), Refusal> {
        if self.scanner.peek() != b'[' {
            return Err(self.refuse("must be a list of token ids, like the first prompt."));
        }
        let len = self.list(Shape::Prompt, 1, usize::MAX, |this| {
            let id = this.leaf(Shape::Integer(0, u32::MAX.into()))?;
            this.note_token(id.parse().unwrap_or(0), "prompt");
            Ok(())
        })?;
        self.findings.prompts.push(Prompt::Ids(len as u64));
        Ok(())
    }

    fn logit_bias(&mut self) -> Result<(), Refusal> {
        let mut ids = HashSet::new();
        self.members(|this, name| {
            let Ok(id) = name.parse::<u32>() else {
                return Err(
                    this.refuse("is not a token id. Use the numbers of the model's tokenizer as keys.")
                );
            };
            if ids.len() == MAX_BIASES {
                return Err(this.refuse(&format!("is one too many: the most is {MAX_BIASES} token ids.")));
            }
            if !ids.insert(id) {
                return Err(this.repeated());
            }
            if this.scanner.eat("null") {
                return Ok(());
            }
            this.note_token(id, "logit_bias");
            this.write_name(itoa::Buffer::new().format(id));
            this.value(Shape::Number(-100.0, 100.0))
        })?;
        self.out.push('}');
        Ok(())
    }

    fn template_variables(&mut self) -> Result<(), Refusal> {
        let mut names = HashSet::new();
        self.members(|this, name| {
            if names.len() == MAX_VARIABLES {
                return Err(this.refuse(&format!("is one too many: the most is {MAX_VARIABLES} variables.")));
            }
            if !names.insert(name.clone()) {
                return Err(this.repeated());
            }
            if this.scanner.eat("null") {
                return Ok(());
            }
            this.check_not_reserved(&name)?;
            if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(this.refuse("is not a variable's name. Use letters, digits and `_`."));
            }
            this.write_name(&name);
            if name == "enable_thinking" {
                this.leaf(Shape::Bool)?;
            } else {
                let json = this.leaf(Shape::OwnValue)?;
                this.findings.outline.add_variable(json.as_bytes());
            }
            this.findings.variables.push(name.into_owned());
            Ok(())
        })?;
        self.out.push('}');
        Ok(())
    }

    fn note_token(&mut self, id: u32, field: &'static str) {
        self.findings.highest_token = self.findings.highest_token.max(Some((id, field)));
    }

    fn misfit(&self, shape: Shape) -> Refusal {
        self.refuse(&format!("must be {shape}. {}", self.note))
    }
}
