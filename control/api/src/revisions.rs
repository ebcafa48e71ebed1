//! Revisions that the registry knows, and the LoRA adapters that are made of some.

use std::collections::BTreeMap;

use jiff::Timestamp;
use saltgate_core::revision::{Digest, Manifest, Pin};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Room for the largest tokenizers.
pub const MAX_REVISION_BYTES: usize = 128 << 20;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    #[schema(value_type = String)]
    pub digest: Digest,
    /// Its source, commit and licence, and each file's size and SHA-256.
    #[schema(value_type = Object)]
    pub manifest: Manifest,
    /// The text of its `config.json`.
    pub config: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRevision {
    #[schema(value_type = Object)]
    pub manifest: Manifest,
    /// The text of its configuration, tokenizer and chat template, by file name. Each must have its digest.
    pub texts: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Adapter {
    /// What its tenant asks for as the model.
    pub name: String,
    pub tenant: String,
    /// The model whose pools, limits and prices it has.
    pub base: String,
    #[schema(value_type = Object)]
    pub revision: Pin,
    pub created_at: Timestamp,
    /// The engines that have loaded it.
    pub loaded_on: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAdapter {
    pub name: String,
    pub tenant: String,
    pub base: String,
    #[schema(value_type = Object)]
    pub revision: Pin,
}
