//! A value that follows the files that it was made from.
//!
//! Contents are compared, and not times or events, so it does not matter how a file is replaced: in place,
//! by a rename, or by moving a link as Kubernetes and certbot do.

use std::{fs, path::Path, sync::Arc, thread, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwap;

pub const POLL: Duration = Duration::from_millis(500);

pub struct Reloaded<T>(Arc<ArcSwap<T>>);

impl<T> Clone for Reloaded<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Reloaded<T> {
    /// Each file comes with the setting that names it. Later contents that cannot be used are logged, and
    /// the last good value stays in force.
    pub fn watch<const N: usize>(
        files: [(&str, &Path); N],
        parse: fn(&[Vec<u8>]) -> anyhow::Result<T>,
    ) -> anyhow::Result<Self> {
        let files = files.map(|(key, path)| (format!("{key} ({})", path.display()), path.to_owned()));
        let names = files.each_ref().map(|(name, _)| name.as_str()).join(" and ");
        let read = move || -> Result<Vec<_>, String> {
            let contents = files.iter().map(|(name, path)| (name, fs::read(path)));
            contents
                .map(|(name, read)| read.map_err(|error| format!("cannot read {name}: {error}")))
                .collect()
        };
        let unusable = format!("cannot use {names}");
        let make = move |contents: &Result<Vec<_>, String>| match contents {
            Ok(contents) => parse(contents).context(unusable.clone()).map(Arc::new),
            Err(problem) => Err(anyhow::Error::msg(problem.clone())),
        };

        let mut seen = read();
        let value = Arc::new(ArcSwap::new(make(&seen)?));
        let weak = Arc::downgrade(&value);
        thread::Builder::new().name("reload".into()).spawn(move || {
            loop {
                thread::sleep(POLL);
                let (Some(value), contents) = (weak.upgrade(), read()) else { return };
                if contents != seen {
                    match make(&contents).map(|new| value.store(new)) {
                        Ok(()) => tracing::info!("reloaded {names}"),
                        Err(error) => tracing::warn!("{error:#}; what was read before stays in force"),
                    }
                    seen = contents;
                }
            }
        })?;
        Ok(Self(value))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.load_full()
    }
}
