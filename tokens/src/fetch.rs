//! Reads a model's tokenizer files from a folder or a Hugging Face hub.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::Client;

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
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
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
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let hub = setting("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_HUB.to_owned());
    fetch_with(source, &hub, setting("HF_TOKEN").as_deref())
        .map_err(|cause| FetchError { name: source.to_owned(), cause })
}

fn fetch_with(source: &str, hub: &str, token: Option<&str>) -> Result<String, Cause> {
    let folder = Path::new(source);
    let bundle = if source == SIMULATED {
        Bundle::simulated()
    } else if folder.is_dir() {
        Bundle::gather(|file| match File::open(folder.join(file)) {
            Ok(opened) => read_bounded(file, opened).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Cause::Read(file, error)),
        })?
    } else {
        download(source, hub, token)?
    };
    let json = bundle.to_json();
    Tokenizer::load(bundle)?;
    Ok(json)
}

fn download(source: &str, hub: &str, token: Option<&str>) -> Result<Bundle, Cause> {
    let (name, revision) = source.split_once('@').unwrap_or((source, "main"));
    if !name.splitn(2, '/').chain([revision]).all(is_name_segment) {
        return Err(Cause::UnknownSource);
    }
    // An error here only says that the process has already chosen its provider.
    #[expect(deprecated, reason = "Pingora uses ring, and a process has one provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(READ_TIMEOUT)
        .build()
        .map_err(no_answer)?;
    Bundle::gather(|file| {
        let mut request =
            client.get(format!("{}/{name}/resolve/{revision}/{file}", hub.trim_end_matches('/')));
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        let response = request.send().map_err(no_answer)?;
        match response.status() {
            StatusCode::OK => read_bounded(file, response).map(Some),
            StatusCode::NOT_FOUND => Ok(None),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(Cause::Denied(status)),
            status => Err(Cause::Status(file, status)),
        }
    })
}

fn is_name_segment(segment: &str) -> bool {
    segment.starts_with(|first: char| first.is_ascii_alphanumeric())
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// reqwest keeps the useful part (refused, unknown issuer) at the bottom of the chain.
fn no_answer(error: reqwest::Error) -> Cause {
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Cause::Unreachable(chain.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

fn read_bounded(file: &'static str, reader: impl Read) -> Result<String, Cause> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| Cause::Read(file, error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Cause::TooLarge(file));
    }
    String::from_utf8(bytes).map_err(|error| Cause::Read(file, io::Error::other(error)))
}
