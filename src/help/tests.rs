use std::{fs, path::Path};

use super::*;

/// What a placeholder must look like to be taken.
fn filled(word: &str) -> String {
    let Some(name) = word.strip_prefix('$').map(|name| name.split('@').next().unwrap()) else {
        return word.to_owned();
    };
    let value = match name {
        "DIGEST" => &format!("sha256:{}", "a".repeat(64)),
        "HASH" => &"A".repeat(43),
        "REQUEST_ID" => "01900000-0000-7000-8000-000000000001",
        "ENGINE" | "NEW_ENGINE" => "http://127.0.0.1:1",
        "DAY" | "SINCE" => "2030-01-01",
        _ => "1",
    };
    word.replacen(&format!("${name}"), value, 1)
}

fn complaint(line: &str) -> Option<String> {
    let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
    let words = words.iter().take_while(|word| ![">", "|", "&&", "&", ";"].contains(&word.as_str()));
    let error = command().try_get_matches_from(words.map(|word| filled(word))).err()?;
    error.use_stderr().then(|| format!("{line}\n{}", error.to_string().lines().next().unwrap()))
}

#[test]
fn every_command_has_an_example_that_it_takes() {
    let (mut waiting, mut bare) = (vec![command()], Vec::new());
    while let Some(command) = waiting.pop() {
        if !command.get_after_help().is_some_and(|help| help.to_string().contains("saltgate ")) {
            bare.push(command.get_name().to_owned());
        }
        waiting.extend(command.get_subcommands().cloned());
    }
    assert_eq!(bare, [""; 0]);
    assert_eq!(Vec::from_iter(EXAMPLES.lines().filter_map(complaint)), [""; 0]);
    assert!(complaint("saltgate tenant create acme --rpn 1").is_some());
}

#[test]
fn every_command_in_a_runbook_is_one_that_saltgate_takes() {
    let pages = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/runbooks")).unwrap();
    let text = String::from_iter(pages.map(|page| fs::read_to_string(page.unwrap().path()).unwrap()))
        .replace("\\\n", " ");
    let commands = text
        .lines()
        .flat_map(|line| line.split("&& "))
        .map(str::trim)
        .filter(|line| line.starts_with("saltgate "));
    assert!(commands.clone().count() > 50);
    assert_eq!(Vec::from_iter(commands.filter_map(complaint)), [""; 0]);
}
