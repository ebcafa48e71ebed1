//! One commit of a model on a Hugging Face hub.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use reqwest::{
    StatusCode,
    blocking::{Client, Response},
    header::{LINK, RANGE},
};
use saltgate_core::revision::{Digest, File, MAX_FILES, Manifest, check_file_name};
use serde::Deserialize;
use serde_json::Value;
use sha1::{Digest as _, Sha1};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For each read.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// The hub keeps larger files outside git, and states their SHA-256.
const MAX_GIT_FILE_BYTES: u64 = 64 << 20;

pub struct Hub {
    client: Client,
    address: Url,
    token: Option<String>,
    repository: String,
    commit: String,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    size: u64,
    /// Git's SHA-1.
    oid: String,
    lfs: Option<Large>,
}

#[derive(Deserialize)]
struct Large {
    oid: Digest,
}

impl Hub {
    /// A branch is resolved once, so every file is of one commit.
    pub fn open(name: &str) -> anyhow::Result<(Self, Manifest)> {
        let (repository, revision) = name.split_once('@').unwrap_or((name, "main"));
        ensure!(
            repository.splitn(2, '/').chain([revision]).all(saltgate_tokens::is_name_segment),
            "it is neither a folder nor a hub name such as `owner/model` or `owner/model@revision`"
        );
        let (address, token) = saltgate_tokens::hub();
        let mut hub = Self {
            client: Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(READ_TIMEOUT).build()?,
            address: address.parse().context("HF_ENDPOINT")?,
            token,
            repository: repository.to_owned(),
            commit: String::new(),
        };
        let model: Value =
            hub.get(hub.url(&format!("api/models/{repository}/revision/{revision}"))?, 0)?.json()?;
        let commit = model["sha"].as_str().filter(|commit| saltgate_tokens::is_name_segment(commit));
        commit.context("the hub names no commit")?.clone_into(&mut hub.commit);

        let (mut entries, mut files) = (hub.list()?, BTreeMap::new());
        super::keep_served(&mut entries);
        for (name, entry) in entries {
            check_file_name(&name).map_err(anyhow::Error::msg)?;
            files.insert(name, File { bytes: entry.size, sha256: hub.digest(entry)? });
        }
        let (source, commit) = (repository.to_owned(), Some(hub.commit.clone()));
        Ok((
            hub,
            Manifest {
                format: Manifest::FORMAT,
                source,
                commit,
                licence: licence(&model["cardData"]),
                files,
            },
        ))
    }

    fn list(&self) -> anyhow::Result<BTreeMap<String, Entry>> {
        let mut first = self.url(&format!("api/models/{}/tree/{}", self.repository, self.commit))?;
        first.set_query(Some("recursive=true"));
        let (mut entries, mut next) = (BTreeMap::new(), Some(first));
        for _ in 0..MAX_FILES {
            let Some(url) = next.take() else { return Ok(entries) };
            ensure!(url.origin() == self.address.origin(), "the hub's list of files goes on at another host");
            let page = self.get(url, 0)?;
            let links = page.headers().get_all(LINK).iter().filter_map(|links| links.to_str().ok());
            let link = links.flat_map(|links| links.split(',')).find(|link| link.contains(r#"rel="next""#));
            next = link
                .and_then(|link| link.split(['<', '>']).nth(1))
                .map(|url| page.url().join(url))
                .transpose()?;
            let files = page.json::<Vec<Entry>>()?.into_iter().filter(|entry| entry.kind == "file");
            entries.extend(files.map(|entry| (entry.path.clone(), entry)));
            ensure!(entries.len() <= MAX_FILES, "it has more than {MAX_FILES} files");
        }
        bail!("the hub's list of files does not end")
    }

    /// A file that git holds is read, and held to git's own digest.
    fn digest(&self, Entry { path, size, oid, lfs, .. }: Entry) -> anyhow::Result<Digest> {
        if let Some(large) = lfs {
            return Ok(large.oid);
        }
        let mut bytes = Vec::new();
        self.read_from(&path, 0)?.take(MAX_GIT_FILE_BYTES).read_to_end(&mut bytes)?;
        let found = Sha1::new_with_prefix(format!("blob {size}\0")).chain_update(&bytes).finalize();
        ensure!(format!("{found:x}") == oid, "{path} does not have the digest that the hub lists for it");
        Ok(Digest::of(bytes))
    }

    pub fn read_from(&self, name: &str, offset: u64) -> anyhow::Result<Box<dyn Read>> {
        let mut reply =
            self.get(self.url(&format!("{}/resolve/{}/{name}", self.repository, self.commit))?, offset)?;
        // A server may answer a range with the whole.
        if reply.status() != StatusCode::PARTIAL_CONTENT {
            io::copy(&mut reply.by_ref().take(offset), &mut io::sink())?;
        }
        Ok(Box::new(reply))
    }

    fn url(&self, path: &str) -> anyhow::Result<Url> {
        let mut url = self.address.clone();
        url.path_segments_mut()
            .ok()
            .context("HF_ENDPOINT is no HTTP URL")?
            .pop_if_empty()
            .extend(path.split('/'));
        Ok(url)
    }

    fn get(&self, url: Url, offset: u64) -> anyhow::Result<Response> {
        let (path, request) = (url.path().to_owned(), self.client.get(url));
        let request = self.token.iter().fold(request, |request, token| request.bearer_auth(token));
        let request = if offset > 0 { request.header(RANGE, format!("bytes={offset}-")) } else { request };
        // After a redirect, the URL holds a signature.
        let reply = request.send().map_err(reqwest::Error::without_url).context("the hub did not answer")?;
        match reply.status() {
            status if status.is_success() => Ok(reply),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
                bail!(
                    "the hub answered {status} for {path}; check the name, and set HF_TOKEN for a private or gated model"
                )
            }
            status => bail!("the hub answered {status} for {path}"),
        }
    }
}

fn licence(card: &Value) -> Option<String> {
    match &card["license"] {
        Value::String(name) if name == "other" => {
            Some(card["license_name"].as_str().unwrap_or(name).to_owned())
        }
        Value::Array(names) => Some(Vec::from_iter(names.iter().filter_map(Value::as_str)).join("+")),
        name => name.as_str().map(str::to_owned),
    }
}
