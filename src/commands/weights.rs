//! `saltgate mirror`, `fetch-weights` and `keep-weights`, and how a mirrored revision becomes known to the registry.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Context;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use saltgate_admin::{Client, NewRevision, found};
use saltgate_core::revision::{Digest, Manifest, Pin};
use saltgate_fleet::{Cache, Mirror, Source, Step};
use saltgate_tokens::BUNDLED_FILES;
use serde_json::json;

use super::measure::print;

/// Between lines, where stderr is no terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct MirrorArgs {
    /// Such as owner/model, owner/model@revision, or a folder
    #[arg(value_name = "HUB_NAME_OR_DIR")]
    source: String,
    /// s3://BUCKET/PREFIX, with credentials in the AWS_ variables, or a directory
    #[arg(long, value_name = "MIRROR", env = "SALTGATE_MIRROR")]
    to: String,
    /// The licence of a source that does not name one, such as apache-2.0
    #[arg(long, alias = "license", value_name = "NAME")]
    licence: Option<String>,
    /// Print JSON, with every file and how much was copied
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct FetchArgs {
    /// As `saltgate mirror` printed it
    digest: Digest,
    /// s3://BUCKET/PREFIX, or a directory. It is asked only for what the cache lacks
    #[arg(long, value_name = "MIRROR", env = "SALTGATE_MIRROR")]
    from: String,
    #[command(flatten)]
    cache: CacheArgs,
    /// Print JSON, with how much was downloaded
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct KeepArgs {
    /// Each revision, and its mirror
    #[arg(value_name = "DIGEST@MIRROR", required = true, value_parser = parse_place)]
    revisions: Vec<(Digest, String)>,
    #[command(flatten)]
    cache: CacheArgs,
    /// Write this file once they are all there
    #[arg(long, value_name = "FILE")]
    ready_file: Option<PathBuf>,
    /// Also keep the adapters in this JSON list of {"digest", "mirror"}, as it changes
    #[arg(long, value_name = "FILE")]
    adapters: Option<PathBuf>,
}

#[derive(clap::Args)]
struct CacheArgs {
    /// This node's cache
    #[arg(long, value_name = "DIR", env = "SALTGATE_CACHE")]
    cache: PathBuf,
    /// To stay within this, the revisions that were fetched longest ago are evicted
    #[arg(long, value_name = "N", default_value_t = saltgate_fleet::local::Config::default().cache_limit_bytes)]
    cache_limit_bytes: u64,
}

impl CacheArgs {
    fn open(&self) -> anyhow::Result<Cache> {
        Cache::open(&self.cache, self.cache_limit_bytes)
    }
}

fn parse_place(text: &str) -> anyhow::Result<(Digest, String)> {
    let (digest, mirror) = text.split_once('@').context("it has no @MIRROR")?;
    Ok((digest.parse()?, mirror.to_owned()))
}

pub fn mirror(args: MirrorArgs) -> anyhow::Result<()> {
    let (pin, manifest, copied_bytes) = copy(&args.source, &args.to, args.licence)?;
    Ok(print(if args.json {
        format!("{:#}\n", json!({"revision": pin, "manifest": manifest, "copied_bytes": copied_bytes}))
    } else {
        let licence = manifest.licence.as_deref().unwrap_or("unknown");
        eprintln!("{} files, under the licence {licence:?}. For the catalog:", manifest.files.len());
        serde_saphyr::to_string(&json!({"revision": pin}))?
    })?)
}

/// Also returns how many bytes the mirror lacked.
pub fn copy(source: &str, to: &str, licence: Option<String>) -> anyhow::Result<(Pin, Manifest, u64)> {
    if !to.contains("://") {
        fs::create_dir_all(to).with_context(|| format!("cannot create the mirror {to}"))?;
    }
    let (mirror, mut source) = (Mirror::open(to)?, Source::open(source)?);
    source.manifest.licence = source.manifest.licence.or(licence);
    let ((), copied_bytes) = with_progress("mirror", |progress| mirror.copy(&source, progress))?;
    Ok((Pin::new(&source.manifest, &mirror.location), source.manifest, copied_bytes))
}

pub fn fetch(args: FetchArgs) -> anyhow::Result<()> {
    let cache = args.cache.open()?;
    let (held, copied_bytes) =
        with_progress("fetch", |progress| cache.fetch(&args.digest, &args.from, progress))?;
    let path = held.path.display();
    Ok(print(if args.json {
        format!("{}\n", json!({"path": path.to_string(), "copied_bytes": copied_bytes}))
    } else {
        format!("{path}\n")
    })?)
}

pub fn keep(args: KeepArgs) -> anyhow::Result<()> {
    // As a container's first process, it would ignore a signal that it does not handle.
    ctrlc::set_handler(|| std::process::exit(0))?;
    args.ready_file.iter().for_each(|stale| drop(fs::remove_file(stale)));
    let cache = args.cache.open()?;
    let fetch = |(digest, mirror): &(Digest, String)| {
        with_progress("fetch", |progress| cache.fetch(digest, mirror, progress))
    };
    let _held = args.revisions.iter().map(fetch).collect::<anyhow::Result<Vec<_>>>()?;
    if let Some(file) = &args.ready_file {
        fs::write(file, "").with_context(|| format!("cannot write {}", file.display()))?;
    }
    saltgate_fleet::keeper::follow_adapters(cache, args.adapters.as_deref())
}

/// Shows progress on stderr. Also returns how many bytes were copied.
pub fn with_progress<T>(
    what: &str,
    work: impl FnOnce(saltgate_fleet::Progress) -> anyhow::Result<T>,
) -> anyhow::Result<(T, u64)> {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let (bar, mut copied, mut said_at) =
        (ProgressBar::no_length().with_style(style).with_prefix(what.to_owned()), 0, Instant::now());
    let line = |copied| {
        format!(
            "{what}: {} of {}, {} of it copied",
            HumanBytes(bar.position()),
            HumanBytes(bar.length().unwrap_or(0)),
            HumanBytes(copied)
        )
    };
    let done = work(&mut |step| {
        match step {
            Step::Total(bytes) => bar.set_length(bytes),
            Step::Kept(bytes) => bar.inc(bytes),
            Step::Copied(bytes) => {
                bar.inc(bytes);
                copied += bytes;
            }
        }
        if bar.is_hidden() && said_at.elapsed() >= LOG_INTERVAL {
            said_at = Instant::now();
            eprintln!("{}", line(copied));
        }
    });
    bar.finish_and_clear();
    Ok((done?, copied))
}

/// A revision's configuration, tokenizer and chat template, each held to its digest.
pub fn texts(mirror: &Mirror, manifest: &Manifest) -> anyhow::Result<BTreeMap<String, String>> {
    let text =
        |name: &str| Some(mirror.text(manifest, name).transpose()?.map(|text| (name.to_owned(), text)));
    BUNDLED_FILES.into_iter().filter_map(text).collect()
}

/// It fails unless the mirror has the revision now, even if the registry has known it before.
pub fn register(client: &Client, pin: &Pin) -> anyhow::Result<()> {
    let mirror = Mirror::open(&pin.mirror)?;
    let manifest = mirror.manifest(&pin.digest)?;
    if found(client.revision(&pin.digest))?.is_none() {
        client.add_revision(&NewRevision { texts: texts(&mirror, &manifest)?, manifest })?;
    }
    Ok(())
}
