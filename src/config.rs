//! One TOML file, with the environment over it and flags over both.

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, anyhow, bail};
use serde::Deserialize;
use toml::{Table, Value};

pub const FILE_NAME: &str = "saltgate.toml";
const VARIABLE_PREFIX: &str = "SALTGATE_";
/// One underscore would collide with the variables that Kubernetes makes for a `saltgate-proxy` service.
const VARIABLE_SEPARATOR: &str = "__";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub proxy: saltgate_proxy::Config,
    pub control: saltgate_control::Config,
    pub fleet: saltgate_fleet::local::Config,
    pub controller: saltgate_fleet::kubernetes::Config,
}

/// The flags that the daemons share.
#[derive(clap::Args)]
pub struct Sources {
    /// The configuration file [default: ./saltgate.toml, if there is one]
    #[arg(long, value_name = "FILE", env = "SALTGATE_CONFIG")]
    config: Option<PathBuf>,
    /// Set any key of this command's table in the file; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<Setting>,
}

impl Sources {
    /// `flags` are the keys of `table` that have a flag of their own.
    pub fn load(self, table: &str, flags: &[(&str, Option<String>)]) -> anyhow::Result<Config> {
        let mut layers = Layers::default();
        if let Some(path) =
            self.config.or_else(|| Some(FILE_NAME.into()).filter(|path: &PathBuf| path.exists()))
        {
            layers.file(&path)?;
        }
        layers.environment(std::env::vars_os())?;
        for Setting { key, value } in &self.settings {
            let key = key.strip_prefix(&format!("{table}.")).unwrap_or(key);
            layers.set(&format!("{table}.{key}"), value).with_context(|| format!("--set {key}"))?;
        }
        for (key, value) in flags {
            layers.flag(&format!("{table}.{key}"), value.as_ref())?;
        }
        layers.config()
    }
}

#[derive(Clone)]
pub struct Setting {
    pub key: String,
    pub value: String,
}

impl FromStr for Setting {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) = text.split_once('=').ok_or("a setting is KEY=VALUE")?;
        Ok(Self { key: key.to_owned(), value: value.to_owned() })
    }
}

/// The environment variable that sets a key such as `proxy.relay.driver`.
pub fn variable(key: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", key.to_uppercase().replace('.', VARIABLE_SEPARATOR))
}

/// Each layer is checked as it is added, so that an error names where the bad key came from.
#[derive(Clone, Default)]
pub struct Layers(Table);

impl Layers {
    pub fn file(&mut self, path: &Path) -> anyhow::Result<()> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        // The parser's own message would quote the line, which may hold a password.
        let table = text.parse::<Table>().map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            anyhow!("{}, line {line}: {}", path.display(), error.message())
        })?;
        merge(&mut self.0, table, path.parent().unwrap_or(path));
        self.config().map(drop).with_context(|| path.display().to_string())
    }

    pub fn environment(
        &mut self,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> anyhow::Result<()> {
        for (name, value) in variables {
            let name = name.to_string_lossy();
            let Some(key) = name.strip_prefix(VARIABLE_PREFIX).filter(|key| key.contains(VARIABLE_SEPARATOR))
            else {
                continue;
            };
            let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?;
            self.set(&key.to_lowercase().replace(VARIABLE_SEPARATOR, "."), value)
                .context(name.into_owned())?;
        }
        Ok(())
    }

    /// Sets `key` if its own flag was given.
    pub fn flag(&mut self, key: &str, value: Option<impl ToString>) -> anyhow::Result<()> {
        value.map_or(Ok(()), |value| self.set(key, &value.to_string()))
    }

    /// Reads `text` as the key's type demands: a string, a TOML value, or a list with commas.
    pub fn set(&mut self, key: &str, text: &str) -> anyhow::Result<()> {
        let list = Value::Array(text.split(',').map(|item| item.trim().into()).collect());
        let mut errors = Vec::new();
        for value in [Some(text.into()), text.parse::<Value>().ok(), Some(list)].into_iter().flatten() {
            let nested =
                key.rsplit('.').fold(value, |value, name| Table::from_iter([(name.into(), value)]).into());
            let (mut tried, Value::Table(nested)) = (self.clone(), nested) else { bail!("the key is empty") };
            merge(&mut tried.0, nested, Path::new(""));
            match tried.config() {
                Ok(_) => {
                    *self = tried;
                    return Ok(());
                }
                Err(error) => errors.push(error),
            }
        }
        // A reading of the right type says most about what is wrong with the value.
        let telling = errors.iter().position(|error| !error.to_string().contains("invalid type"));
        Err(errors.swap_remove(telling.unwrap_or(0)))
    }

    pub fn config(&self) -> anyhow::Result<Config> {
        self.0.clone().try_into().map_err(|error| anyhow!(error.to_string().trim().replace('\n', ", ")))
    }
}

/// Relative paths in `over` start at `base`.
fn merge(under: &mut Table, over: Table, base: &Path) {
    for (key, value) in over {
        let is_path = key.ends_with("_file") || key.ends_with("_dir");
        let value = match value {
            Value::Table(over) => {
                let mut table = under.get(&key).and_then(Value::as_table).cloned().unwrap_or_default();
                merge(&mut table, over, base);
                table.into()
            }
            Value::String(path) if is_path && !path.is_empty() => {
                base.join(path).display().to_string().into()
            }
            other => other,
        };
        under.insert(key, value);
    }
}
