//! Values printed as Python prints them. Templates are written for Python's `json.dumps` and `str`,
//! and every space and quote of theirs is a token.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

struct Printer {
    out: String,
    /// JSON, or else Python's `repr`.
    json: bool,
    ascii_only: bool,
    sort_keys: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
}

/// Python's `str`.
pub(crate) fn string(value: &Value) -> String {
    if value.is_undefined() || value.kind() == ValueKind::String {
        return value.to_string();
    }
    Printer::new(false).print(value)
}

/// The `tojson` filter of `transformers`: `json.dumps`, with no escaping for HTML.
pub(crate) fn tojson(value: &Value, ensure_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let mut printer = Printer::new(true);
    printer.ascii_only = options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii).unwrap_or(false);
    printer.sort_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or(false);
    if let Some(indent) = options.get::<Option<Value>>("indent")? {
        printer.indent =
            Some(indent.as_usize().map_or_else(|| indent.to_string(), |width| " ".repeat(width)));
        printer.item_separator = ",".to_owned();
    }
    if let Some(separators) = options.get::<Option<Value>>("separators")? {
        printer.item_separator = separators.get_item_by_index(0)?.to_string();
        printer.key_separator = separators.get_item_by_index(1)?.to_string();
    }
    options.assert_all_used()?;
    Ok(printer.print(value))
}

impl Printer {
    fn new(json: bool) -> Self {
        Self {
            out: String::new(),
            json,
            ascii_only: false,
            sort_keys: false,
            indent: None,
            item_separator: ", ".to_owned(),
            key_separator: ": ".to_owned(),
        }
    }

    fn print(mut self, value: &Value) -> String {
        self.value(value, 0);
        self.out
    }

    fn value(&mut self, value: &Value, depth: usize) {
        match value.kind() {
            ValueKind::String => self.quoted(value.as_str().unwrap_or_default()),
            ValueKind::Map => self.collection(value, ['{', '}'], depth),
            ValueKind::Seq | ValueKind::Iterable => self.collection(value, ['[', ']'], depth),
            ValueKind::None | ValueKind::Undefined if self.json => self.out.push_str("null"),
            ValueKind::Bool if self.json => self.out.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number if !value.is_integer() => {
                self.out.push_str(&float(f64::try_from(value.clone()).unwrap_or_default()));
            }
            _ => self.out.push_str(&value.to_string()),
        }
    }

    fn collection(&mut self, value: &Value, [open, close]: [char; 2], depth: usize) {
        let is_map = open == '{';
        let mut items: Vec<_> = value.try_iter().into_iter().flatten().collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.out.push(open);
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.out.push_str(&self.item_separator);
            }
            self.new_line(depth + 1);
            self.value(item, depth + 1);
            if is_map {
                self.out.push_str(&self.key_separator);
                self.value(&value.get_item(item).unwrap_or_default(), depth + 1);
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.out.push(close);
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn quoted(&mut self, text: &str) {
        let quote = if self.json || (text.contains('\'') && !text.contains('"')) { '"' } else { '\'' };
        self.out.push(quote);
        for c in text.chars() {
            match c {
                '\n' => self.out.push_str("\\n"),
                '\r' => self.out.push_str("\\r"),
                '\t' => self.out.push_str("\\t"),
                '\u{8}' if self.json => self.out.push_str("\\b"),
                '\u{c}' if self.json => self.out.push_str("\\f"),
                _ if c == quote || c == '\\' => self.out.extend(['\\', c]),
                _ if !self.json && !is_printable(c) => self.out.push_str(&match u32::from(c) {
                    code @ ..0x100 => format!("\\x{code:02x}"),
                    code @ ..0x1_0000 => format!("\\u{code:04x}"),
                    code => format!("\\U{code:08x}"),
                }),
                _ if c < ' ' || (self.ascii_only && c > '~') => {
                    for unit in c.encode_utf16(&mut [0; 2]) {
                        self.out.push_str(&format!("\\u{unit:04x}"));
                    }
                }
                _ => self.out.push(c),
            }
        }
        self.out.push(quote);
    }
}

/// Rust's `Debug` escapes the same characters as Python, except that it escapes a combining mark at the
/// start of a string.
fn is_printable(c: char) -> bool {
    if c.is_ascii() { !c.is_ascii_control() } else { String::from_iter(['a', c]).escape_debug().count() == 2 }
}

/// Rust's `Debug` turns to an exponent at the same sizes as Python, which gives it a sign and two digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
