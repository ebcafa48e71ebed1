//! Where a revision is copied from: a Hugging Face hub, or a folder.

mod hub;

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use saltgate_core::revision::{File, Manifest};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use self::hub::Hub;

/// Folders of exports and training logs.
const OTHER_FOLDERS: [&str; 7] = ["original", "onnx", "openvino", "coreml", "metal", "runs", "__pycache__"];
const OTHER_FORMATS: [&str; 7] = ["gguf", "onnx", "onnx_data", "h5", "msgpack", "ot", "tflite"];
/// Loading a pickle runs code, so these are taken only from a model that has nothing else.
const PICKLES: [&str; 4] = ["bin", "pt", "pth", "ckpt"];

pub struct Source {
    pub manifest: Manifest,
    place: Place,
}

enum Place {
    Folder(PathBuf),
    Hub(Hub),
}

impl Source {
    /// `name` is a folder, or a hub name with an optional `@revision`. A folder is read whole, for its digests.
    pub fn open(name: &str) -> anyhow::Result<Self> {
        let source = if Path::new(name).is_dir() {
            Self::folder(&fs::canonicalize(name)?)
        } else {
            Hub::open(name).map(|(hub, manifest)| Self { manifest, place: Place::Hub(hub) })
        };
        let source = source.with_context(|| format!("cannot read {name}"))?;
        let has_config = source.manifest.is_adapter() || source.manifest.files.contains_key("config.json");
        ensure!(has_config, "{name} has no config.json or adapter_config.json, so it is no model or adapter");
        source.manifest.check().map_err(anyhow::Error::msg)?;
        Ok(source)
    }

    fn folder(dir: &Path) -> anyhow::Result<Self> {
        let mut paths = BTreeMap::new();
        let is_shown = |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        for entry in WalkDir::new(dir).min_depth(1).follow_links(true).into_iter().filter_entry(is_shown) {
            let entry = entry?;
            if entry.file_type().is_file() {
                let name = entry.path().strip_prefix(dir)?.to_str();
                paths.insert(
                    name.with_context(|| format!("{} is not UTF-8", entry.path().display()))?.to_owned(),
                    entry.into_path(),
                );
            }
        }
        keep_served(&mut paths);
        let files =
            paths.into_iter().map(|(name, path)| Ok((name, describe(&path)?))).collect::<io::Result<_>>()?;
        let source = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let manifest = Manifest { format: Manifest::FORMAT, source, commit: None, licence: None, files };
        Ok(Self { manifest, place: Place::Folder(dir.to_owned()) })
    }

    pub(crate) fn read_from(&self, name: &str, offset: u64) -> anyhow::Result<Box<dyn Read>> {
        match &self.place {
            Place::Hub(hub) => hub.read_from(name, offset),
            Place::Folder(dir) => {
                let mut file = fs::File::open(dir.join(name))?;
                file.seek(SeekFrom::Start(offset))?;
                Ok(Box::new(file))
            }
        }
    }
}

pub(crate) fn describe(path: &Path) -> io::Result<File> {
    let mut hasher = Sha256::new();
    let bytes = io::copy(&mut io::BufReader::with_capacity(1 << 20, fs::File::open(path)?), &mut hasher)?;
    Ok(File { bytes, sha256: hasher.into() })
}

/// Leaves out what the engine would not load: the same weights in other formats, and the repository's own files.
fn keep_served<T>(files: &mut BTreeMap<String, T>) {
    let has = |start: &str| {
        files
            .keys()
            .any(|name| name.starts_with(start) && name.ends_with(".safetensors") && !name.contains('/'))
    };
    let (has_safetensors, has_shards) = (has(""), has("model"));
    files.retain(|name, _| {
        let (folder, format) = (
            name.split_once('/').map_or("", |(folder, _)| folder),
            name.rsplit('.').next().unwrap_or_default(),
        );
        !(name.starts_with('.')
            || OTHER_FOLDERS.contains(&folder)
            || OTHER_FORMATS.contains(&format)
            || (has_safetensors && PICKLES.contains(&format))
            || (has_shards && name.starts_with("consolidated")))
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_copy_of_the_weights_is_kept() {
        let kept = |names: &str| {
            let mut files = names.split(' ').map(|name| (name.to_owned(), ())).collect();
            keep_served(&mut files);
            Vec::from_iter(files.into_keys()).join(" ")
        };
        let everything = ".gitattributes LICENSE config.json consolidated.safetensors model-1.safetensors onnx/config.json \
                          original/a.pth pytorch_model.bin tf_model.h5";
        assert_eq!(kept(everything), "LICENSE config.json model-1.safetensors");
        assert_eq!(kept("config.json flax_model.msgpack pytorch_model.bin"), "config.json pytorch_model.bin");
    }
}
