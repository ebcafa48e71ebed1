//! The command line, with examples at the end of each command's help.

#[cfg(test)]
mod tests;

use clap::{Command, CommandFactory};

use crate::Cli;

const EXAMPLES: &str = include_str!("examples.txt");
/// For a command that has others under it.
const MOST_EXAMPLES: usize = 3;

pub fn command() -> Command {
    let first_steps = "saltgate up\n  saltgate status\n  saltgate tenant --help";
    Cli::command()
        .after_help(format!("Examples:\n  {first_steps}"))
        .mut_subcommands(|sub| with_examples(sub, "saltgate"))
}

fn with_examples(command: Command, parent: &str) -> Command {
    let path = format!("{parent} {}", command.get_name());
    let is_own =
        |line: &&str| line.strip_prefix(&path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    let examples = Vec::from_iter(EXAMPLES.lines().filter(is_own).take(MOST_EXAMPLES));
    let heading = if examples.len() > 1 { "Examples" } else { "Example" };
    command
        .after_help(format!("{heading}:\n  {}", examples.join("\n  ")))
        .mut_subcommands(|sub| with_examples(sub, &path))
}
