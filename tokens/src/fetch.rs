//! Reads a model's files from a folder or a Hugging Face hub.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use reqwest::blocking::{Client, Response};
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Method, StatusCode};

use crate::bundle::{Bundle, LoadError};
use crate::{SIMULATED, Tokenizer};

const MAX_FILE_BYTES: u64 = 64 << 20;
const DEFAULT_HUB: &str = "https://huggingface.co";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Why a tokenizer could not be fetched. The message names the source and the cause.
#[derive(Debug, thiserror::Error)]
#[error("cannot load the tokenizer `{name}`: {cause}")]
pub struct FetchError {
    name: String,
    cause: FileError,
}

/// Why a model's file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is neither a folder nor a hub name such as `owner/model` or `owner/model@revision`")]
    UnknownSource,
    #[error("reading {0}: {1}")]
    Read(&'static str, io::Error),
    #[error("{0} is larger than {MAX_FILE_BYTES} bytes")]
    TooLarge(&'static str),
    #[error("the hub did not answer: {0}")]
    Unreachable(String),
    #[error("the hub answered {0}; check the name, and set HF_TOKEN for a private or gated model")]
    Denied(StatusCode),
    #[error("the hub answered {1} for {0}")]
    Status(&'static str, StatusCode),
    #[error(transparent)]
    Load(#[from] LoadError),
}

/// Builds the bundle for `source`, and proves that it loads. Blocks, so keep it off async threads.
///
/// `source` is [`SIMULATED`], a folder, or a hub name with an optional `@revision`. `HF_ENDPOINT`
/// names another hub, and `HF_TOKEN` is sent as its bearer token. The same files give the same bundle.
pub fn fetch(source: &str) -> Result<String, FetchError> {
    let gather = || {
        let bundle = match source {
            SIMULATED => Bundle::simulated(),
            _ => ModelFiles::at(source).and_then(|files| Bundle::gather(|file| files.read(file)))?,
        };
        Ok(proven(bundle)?)
    };
    gather().map_err(|cause| FetchError { name: source.to_owned(), cause })
}

/// The same for those of [`BUNDLED_FILES`](crate::BUNDLED_FILES) that a model has, by name.
pub fn bundle_of(texts: &BTreeMap<String, String>) -> Result<String, LoadError> {
    Bundle::gather(|file| Ok(texts.get(file).cloned())).and_then(proven)
}

fn proven(bundle: Bundle) -> Result<String, LoadError> {
    let json = bundle.to_json();
    Tokenizer::load(bundle).map(|_| json)
}

/// The hub's address, and the token for it.
pub fn hub() -> (String, Option<String>) {
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let address = setting("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_HUB.to_owned());
    (address.trim_end_matches('/').to_owned(), setting("HF_TOKEN"))
}

/// Where one model's files are. Every call blocks.
pub struct ModelFiles(Place);

enum Place {
    Folder(PathBuf),
    Hub { client: Client, base: String, token: Option<String> },
}

impl ModelFiles {
    /// `source` is a folder or a hub name, as for [`fetch`].
    pub fn at(source: &str) -> Result<Self, FileError> {
        let folder = PathBuf::from(source);
        if folder.is_dir() {
            return Ok(Self(Place::Folder(folder)));
        }
        let (name, revision) = source.split_once('@').unwrap_or((source, "main"));
        if !name.splitn(2, '/').chain([revision]).all(is_name_segment) {
            return Err(FileError::UnknownSource);
        }
        let (hub, token) = hub();
        // An error here only says that the process has already chosen its provider.
        #[expect(deprecated, reason = "the binary uses ring, and a process has one provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(READ_TIMEOUT)
            .build()
            .map_err(no_answer)?;
        let base = format!("{hub}/{name}/resolve/{revision}");
        Ok(Self(Place::Hub { client, base, token }))
    }

    /// None if the model has no such file.
    pub fn read(&self, file: &'static str) -> Result<Option<String>, FileError> {
        let text = match &self.0 {
            Place::Folder(folder) => {
                if_found(file, File::open(folder.join(file)))?.map(|opened| read_bounded(file, opened))
            }
            Place::Hub { .. } => {
                self.ask(Method::GET, file, file)?.map(|response| read_bounded(file, response))
            }
        };
        text.transpose()
    }

    /// A file's length, without reading it.
    pub fn bytes(&self, file: &str) -> Result<Option<u64>, FileError> {
        const WHAT: &str = "a file of weights";
        let length = |response: Response| response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        Ok(match &self.0 {
            Place::Folder(folder) => if_found(WHAT, folder.join(file).metadata())?.map(|found| found.len()),
            Place::Hub { .. } => self.ask(Method::HEAD, file, WHAT)?.and_then(length),
        })
    }

    fn ask(&self, method: Method, file: &str, what: &'static str) -> Result<Option<Response>, FileError> {
        let Place::Hub { client, base, token } = &self.0 else { return Ok(None) };
        let request =
            token.iter().fold(client.request(method, format!("{base}/{file}")), |request, token| {
                request.bearer_auth(token)
            });
        let response = request.send().map_err(no_answer)?;
        match response.status() {
            StatusCode::OK => Ok(Some(response)),
            StatusCode::NOT_FOUND => Ok(None),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(FileError::Denied(status)),
            status => Err(FileError::Status(what, status)),
        }
    }
}

fn if_found<T>(file: &'static str, result: io::Result<T>) -> Result<Option<T>, FileError> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| FileError::Read(file, error)),
    }
}

/// Whether it can be an owner, a model or a revision on the hub.
pub fn is_name_segment(segment: &str) -> bool {
    segment.starts_with(|first: char| first.is_ascii_alphanumeric())
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// reqwest keeps the useful part (refused, unknown issuer) at the bottom of the chain.
fn no_answer(error: reqwest::Error) -> FileError {
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    FileError::Unreachable(chain.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

fn read_bounded(file: &'static str, reader: impl Read) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| FileError::Read(file, error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(FileError::TooLarge(file));
    }
    String::from_utf8(bytes).map_err(|error| FileError::Read(file, io::Error::other(error)))
}
