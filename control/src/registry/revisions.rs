//! Revisions: what a model's files are, as far as control knows without ever reading a weight.

use std::collections::BTreeMap;

use saltgate_admin::{Model, Pool, Revision};
use saltgate_core::{
    ids::PoolId,
    profile::SIMULATOR,
    revision::{Digest, Manifest, Pin},
};
use saltgate_tokens::{BUNDLED_FILES, SIMULATED};
use serde_json::json;
use tokio_postgres::types::Json;

use super::{
    Edit, Error, Result, check,
    tokenizers::{self, Loaded},
};
use crate::db::Client;

/// These put no condition on serving a model for money.
const OPEN_LICENCES: [&str; 4] = ["apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause"];
/// What to accept for a revision that names no licence.
const NO_LICENCE: &str = "unknown";
const MAX_MIRROR_BYTES: usize = 4096;

pub async fn get(db: &Client, digest: &str) -> Result<Revision> {
    let row = db.query_opt("SELECT manifest, config FROM revisions WHERE digest = $1", &[&digest]).await?;
    let row = row.ok_or_else(|| Error::NotFound("revision", digest.into()))?;
    let (Json::<Manifest>(manifest), config): (_, Option<&[u8]>) = (row.try_get(0)?, row.try_get(1)?);
    let config = config.map(|text| String::from_utf8_lossy(text).into_owned());
    Ok(Revision { digest: manifest.digest(), manifest, config })
}

/// Holds the texts to their digests, and makes a bundle of them if they include a tokenizer.
pub async fn bundle(manifest: &Manifest, texts: BTreeMap<String, String>) -> Result<Option<String>> {
    manifest.check().map_err(Error::Invalid)?;
    for name in BUNDLED_FILES {
        if texts.get(name).map(Digest::of).as_ref() != manifest.files.get(name).map(|file| &file.sha256) {
            return Err(Error::Invalid(format!("texts must have {name} exactly as the manifest has it")));
        }
    }
    if manifest.is_adapter() || !texts.contains_key(BUNDLED_FILES[0]) {
        return Ok(None);
    }
    tokenizers::in_turn(move || saltgate_tokens::bundle_of(&texts).map(Some)).await
}

/// A repeat changes nothing.
pub async fn add(
    edit: &Edit,
    manifest: Manifest,
    bundle: Option<String>,
    config: Option<String>,
) -> Result<Revision> {
    let digest = manifest.digest();
    let insert = "INSERT INTO revisions (digest, manifest, bundle, config) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    if edit
        .db
        .execute(
            insert,
            &[&digest.as_str(), &Json(&manifest), &bundle, &config.as_deref().map(str::as_bytes)],
        )
        .await?
        > 0
    {
        let detail =
            json!({"source": manifest.source, "commit": manifest.commit, "licence": manifest.licence});
        edit.audit("revision.add", None, digest.as_str(), &detail).await?;
    }
    Ok(Revision { digest, manifest, config })
}

/// Fills in what the pin leaves out.
pub(super) async fn resolve(db: &Client, pin: &mut Pin) -> Result<Manifest> {
    check::label("revision.mirror", &pin.mirror, MAX_MIRROR_BYTES)?;
    if !pin.mirror.starts_with("s3://") && !pin.mirror.starts_with('/') {
        return Err(Error::Invalid("revision.mirror is s3://BUCKET/PREFIX, or an absolute path".into()));
    }
    let Revision { manifest, .. } = get(db, pin.digest.as_str()).await.map_err(Error::in_body)?;
    let whole = Pin::new(&manifest, &pin.mirror);
    for (field, said, truth) in
        [("source", &pin.source, &whole.source), ("commit", &pin.commit, &whole.commit)]
    {
        if said.is_some() && said != truth {
            let truth = truth.as_deref().unwrap_or("none");
            return Err(Error::Invalid(format!(
                "revision.{field} is not that of revision.digest, which is {truth}"
            )));
        }
    }
    *pin = whole;
    Ok(manifest)
}

/// For a model that is about to be written.
pub(super) async fn check_model(db: &Client, model: &mut Model) -> Result<()> {
    let invalid = |message: String| Err(Error::Invalid(message));
    let Some(pin) = &mut model.revision else {
        let is_plain = model.profiles.is_empty() && model.accepted_licence.is_none();
        return if is_plain { Ok(()) } else { invalid("profiles and acceptLicence need a revision".into()) };
    };
    let manifest = resolve(db, pin).await?;
    let licence = manifest.licence.as_deref().unwrap_or(NO_LICENCE);
    if !model
        .accepted_licence
        .as_ref()
        .map_or(OPEN_LICENCES.contains(&licence), |accepted| accepted == licence)
    {
        return invalid(format!(
            "the licence of {} is {licence:?}; read it, and then accept it with `acceptLicence: {licence}`",
            manifest.source
        ));
    }
    for (hardware, profile) in &mut model.profiles {
        check_hardware(hardware)?;
        profile.check().map_err(|rule| Error::Invalid(format!("profiles.{hardware}.{rule}")))?;
        if let Some(draft) = profile.speculative_config.as_mut().and_then(|config| config.revision.as_mut()) {
            resolve(db, draft).await?;
        }
        if model.context_tokens > profile.max_model_len {
            return invalid(format!(
                "the context of {} is above profiles.{hardware}.maxModelLen",
                model.context_tokens
            ));
        }
    }
    Ok(())
}

pub(super) fn check_hardware(name: &str) -> Result<()> {
    let is_valid = name.parse::<PoolId>().is_ok() && !name.contains(char::is_uppercase);
    let rule = || {
        format!(
            "{name:?} is no hardware class: those are lower-case names such as h100-80gb, cpu or simulator"
        )
    };
    is_valid.then_some(()).ok_or_else(|| Error::Invalid(rule()))
}

/// The tokenizer that a model with a revision must have, unless it has it already. A simulator counts with its own.
pub(super) async fn new_tokenizer(db: &Client, model: &Model, pool: &Pool) -> Result<Option<Loaded>> {
    let Some(pin) = &model.revision else { return Ok(None) };
    let is_simulated = pool.hardware.as_deref() == Some(SIMULATOR);
    let source = if is_simulated { SIMULATED.to_owned() } else { pin.path() };
    if model.tokenizer == source {
        return Ok(None);
    } else if is_simulated {
        return tokenizers::load(SIMULATED).await.map(Some);
    }
    let row = db.query_one("SELECT bundle FROM revisions WHERE digest = $1", &[&pin.digest.as_str()]).await?;
    let bundle = row.try_get::<_, Option<String>>(0)?;
    let bundle = bundle
        .ok_or_else(|| Error::Invalid("the revision is an adapter, or has no tokenizer.json".into()))?;
    Ok(Some(Loaded::new(source, bundle)))
}
