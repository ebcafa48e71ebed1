//! Looks for a secret in everything that a stack wrote, however a careless line would have put it.

use std::fs;
use std::path::Path;

/// Either end of a secret is enough, since messages often shorten what they quote.
const FRAGMENT_BYTES: usize = 12;
const QUOTED_CHARS: usize = 300;

#[derive(Default)]
pub struct Search(Vec<(&'static str, String)>);

impl Search {
    pub fn look_in(&mut self, place: &'static str, text: String) {
        assert!(!text.is_empty(), "{place} is empty");
        self.0.push((place, text));
    }

    /// Each place that holds the secret, and the start of the first line there that does.
    pub fn quotes(&self, secret: &str) -> Vec<(&'static str, String)> {
        let ends = [&secret[..FRAGMENT_BYTES], &secret[secret.len() - FRAGMENT_BYTES..]];
        let forms = ends.map(forms).concat();
        let quote = |text: &str| {
            let at = forms.iter().find_map(|form| text.find(form))?;
            let line = text[text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next()?;
            Some(line.chars().take(QUOTED_CHARS).collect())
        };
        self.0.iter().filter_map(|(place, text)| Some((*place, quote(text)?))).collect()
    }
}

/// As text, as Postgres dumps a `bytea`, and as `Debug` and JSON write a slice of bytes.
fn forms(fragment: &str) -> Vec<String> {
    let numbers: Vec<_> = fragment.bytes().map(|byte| byte.to_string()).collect();
    let hex = fragment.bytes().map(|byte| format!("{byte:02x}")).collect();
    vec![fragment.to_owned(), hex, numbers.join(", "), numbers.join(",")]
}

/// The files under `dir` whose paths from there are wanted. One that vanishes meanwhile reads as empty.
pub fn read_files(dir: &Path, wanted: impl Fn(&str) -> bool) -> String {
    let (mut text, mut paths) = (String::new(), vec![dir.to_owned()]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if wanted(path.strip_prefix(dir).unwrap().to_str().unwrap()) {
            text += &String::from_utf8_lossy(&fs::read(&path).unwrap_or_default());
        }
    }
    text
}

#[test]
fn a_planted_secret_is_found_in_each_form() {
    let secret = "sg-0123456789abcdefghijklmnop";
    for (line, is_found) in [
        (format!("key={secret}"), true),
        (format!("key={secret:.14}…"), true),
        (format!("key=…{}", &secret[15..]), true),
        (format!("head={:?}", format!("Bearer {secret}").as_bytes()), true),
        (serde_json::to_string(secret.as_bytes()).unwrap(), true),
        (r"\\x73672d303132333435363738".to_owned(), true),
        ("key=sg-…".to_owned(), false),
    ] {
        let mut search = Search::default();
        search.look_in("a log", format!("before\n{line}\nafter"));
        assert_eq!(search.quotes(secret), Vec::from_iter(is_found.then_some(("a log", line))));
    }
}
