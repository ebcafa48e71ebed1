//! From a hub or a folder to the mirror, and from there to a node's cache.

mod cache;
mod hub;
mod mirror;

use std::process::Command;

use rand::RngCore;
use saltgate_fleet::PART_BYTES;
use serde_json::Value;

use crate::harness::*;

const WEIGHTS: &str = "model.safetensors";
const CONFIG: &str = r#"{"model_type": "llama"}"#;

/// No two parts are alike.
fn weights(parts: f64) -> Vec<u8> {
    let mut block = vec![0; 65_537];
    rand::rng().fill_bytes(&mut block);
    let mut bytes = block.repeat((parts * PART_BYTES as f64) as usize / block.len() + 1);
    bytes.truncate((parts * PART_BYTES as f64) as usize);
    bytes
}

/// Writes a model's folder.
fn lay_out(shelf: &Shelf, name: &str, weights: &[u8]) {
    shelf.write(&format!("{name}/config.json"), CONFIG);
    shelf.write(&format!("{name}/{WEIGHTS}"), weights);
}

fn fetch(shelf: &Shelf, mirrored: &Value) -> Command {
    let [digest, mirror] = ["digest", "mirror"].map(|field| mirrored["revision"][field].as_str().unwrap());
    saltgate(&["fetch-weights", digest, "--from", mirror, "--cache", &shelf.text("cache"), "--json"])
}

/// Where the revision is once it is whole.
fn cached(shelf: &Shelf, mirrored: &Value) -> std::path::PathBuf {
    shelf.path("cache/revisions").join(mirrored["revision"]["digest"].as_str().unwrap())
}
