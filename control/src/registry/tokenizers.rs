//! Tokenizers and their chat templates, stored once under their digest.

use std::sync::Arc;

use saltgate_core::{catalog::Item, revision::Digest};
use tokio::sync::Semaphore;

use super::{Edit, Error, Result, check};

const MAX_SOURCE_BYTES: usize = 4096;
/// Loading one can take hundreds of megabytes.
static LOADS: Semaphore = Semaphore::const_new(2);

pub struct Loaded {
    pub(super) source: String,
    pub(super) digest: String,
    bundle: Arc<str>,
}

impl Loaded {
    pub(super) fn new(source: String, bundle: String) -> Self {
        Self { source, digest: Digest::of(&bundle).to_string(), bundle: bundle.into() }
    }
}

/// May download for minutes, so it comes before the edit that stores the result.
pub async fn load(source: &str) -> Result<Loaded> {
    check::label("tokenizer", source, MAX_SOURCE_BYTES)?;
    let source = source.to_owned();
    in_turn(move || saltgate_tokens::fetch(&source).map(|bundle| Loaded::new(source, bundle))).await
}

/// Runs work that loads a tokenizer, off the runtime's threads.
pub(super) async fn in_turn<T: Send + 'static, E: ToString + Send + 'static>(
    work: impl FnOnce() -> std::result::Result<T, E> + Send + 'static,
) -> Result<T> {
    let _turn = LOADS.acquire().await;
    let loaded = tokio::task::spawn_blocking(work).await;
    let loaded = loaded.map_err(|_| Error::Invalid("the tokenizer's files could not be loaded".into()))?;
    loaded.map_err(|error| Error::Invalid(error.to_string()))
}

pub(super) async fn store(edit: &mut Edit, loaded: &Loaded) -> Result<()> {
    let Loaded { digest, bundle, .. } = loaded;
    let insert = "INSERT INTO tokenizers (digest, bundle) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    if edit.db.execute(insert, &[digest, &&**bundle]).await? > 0 {
        edit.items.push(Item::Tokenizer { digest: digest.clone(), bundle: bundle.clone() });
    }
    Ok(())
}

pub(super) async fn drop_unused(edit: &Edit) -> Result<()> {
    edit.db.execute("DELETE FROM tokenizers WHERE digest NOT IN (SELECT tokenizer FROM models)", &[]).await?;
    Ok(())
}
