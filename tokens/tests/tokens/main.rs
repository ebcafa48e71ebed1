mod fetching;
mod rendering;

use std::fs;

use saltgate_tokens::{FetchError, Tokenizer};

/// A vocabulary in which each byte is the token of that number.
const BYTEWISE: &str = include_str!("../bytewise/tokenizer.json");

fn load(files: &[(&str, &str)]) -> Result<Tokenizer, FetchError> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    Ok(Tokenizer::from_bundle(&saltgate_tokens::fetch(folder.path().to_str().unwrap())?).unwrap())
}

fn render(tokenizer: &Tokenizer, chat: &serde_json::Value) -> String {
    tokenizer.render_chat(&serde_json::from_value(chat.clone()).unwrap()).unwrap()
}
