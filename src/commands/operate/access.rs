//! How a command finds control, and the flags that all commands share.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use saltgate_admin::Client;
use secrecy::SecretString;

use super::Output;
use crate::local::{DEFAULT_DIR, StackFile, read_secrets};

const URL_VARIABLE: &str = "SALTGATE_ADMIN_URL";
const TOKEN_FILE_VARIABLE: &str = "SALTGATE_ADMIN_TOKEN_FILE";
const CA_FILE_VARIABLE: &str = "SALTGATE_ADMIN_CA_FILE";

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Access {
    /// The directory of a running `saltgate up` [default: .saltgate]
    #[arg(long, global = true, value_name = "DIR", conflicts_with_all = ["url", "token_file", "ca_file"])]
    dir: Option<PathBuf>,
    /// Control's admin address; with standbys, all of them, with commas between [env: SALTGATE_ADMIN_URL]
    #[arg(long, global = true, value_name = "URL")]
    url: Option<String>,
    /// The file that holds your token, or the admin token [env: SALTGATE_ADMIN_TOKEN_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// PEM certificates to trust for an https:// URL, in place of the system's [env: SALTGATE_ADMIN_CA_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Print JSON, as the admin API gives it
    #[arg(long, global = true)]
    json: bool,
}

impl Access {
    pub fn output(&self) -> Output {
        if self.json { Output::Json } else { Output::Table }
    }

    /// The directory of the `saltgate up` that is meant, if one is.
    pub fn local_dir(&self) -> Option<&Path> {
        let is_remote = self.url.is_some() || env::var_os(URL_VARIABLE).is_some_and(|url| !url.is_empty());
        self.dir.as_deref().or((!is_remote).then_some(Path::new(DEFAULT_DIR)))
    }

    /// The environment is read here and not by clap, so that `--dir` wins over it.
    pub fn connect(&self) -> anyhow::Result<Client> {
        if let Some(dir) = &self.dir {
            return local(dir);
        }
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let urls = self.url.clone().or_else(|| variable(URL_VARIABLE));
        let token_file = self.token_file.clone().or_else(|| variable(TOKEN_FILE_VARIABLE).map(PathBuf::from));
        let ca_file = self.ca_file.clone().or_else(|| variable(CA_FILE_VARIABLE).map(PathBuf::from));
        match (urls, token_file) {
            (Some(urls), Some(token_file)) => {
                leader(&urls, &read_secrets(&token_file)?[0], ca_file.as_deref())
            }
            (Some(_), None) => bail!("a URL needs a token: give --token-file, or set {TOKEN_FILE_VARIABLE}"),
            (None, Some(_)) => bail!("a token needs a URL: give --url, or set {URL_VARIABLE}"),
            (None, None) => local(Path::new(DEFAULT_DIR))
                .context("control was not found; give --dir, or --url and --token-file"),
        }
    }
}

fn local(dir: &Path) -> anyhow::Result<Client> {
    let control = StackFile::read(dir)?.control;
    Ok(Client::new(&control.url, control.token)?)
}

pub fn leader(urls: &str, token: &SecretString, ca_file: Option<&Path>) -> anyhow::Result<Client> {
    if !urls.contains(',') {
        return Ok(Client::trusting(urls, token.clone(), ca_file)?);
    }
    let mut causes = String::new();
    for url in urls.split(',').map(str::trim) {
        let client = Client::trusting(url, token.clone(), ca_file)?;
        match client.probe() {
            Ok(true) => return Ok(client),
            Ok(false) => causes += &format!("\n  {url}: not leading"),
            Err(error) => causes += &format!("\n  {url}: {}", anyhow::Error::from(error).root_cause()),
        }
    }
    bail!("none of {urls} is the leader now; try again in a few seconds{causes}")
}
