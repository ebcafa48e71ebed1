//! Finds an installed Postgres.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Context;

/// Debian and Ubuntu keep each major version's server here, off the `PATH`.
const VERSIONED_INSTALLS: &str = "/usr/lib/postgresql";

/// The folder with `postgres` and `initdb`: of the `major` version if a cluster already has one,
/// or else the first on the `PATH`, or else the newest.
pub fn find(major: Option<&str>) -> anyhow::Result<PathBuf> {
    let mut versioned: Vec<_> = fs::read_dir(VERSIONED_INSTALLS).into_iter().flatten().flatten().collect();
    versioned.sort_by_key(|entry| entry.file_name().to_string_lossy().parse::<u32>().ok());
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(versioned.iter().rev().map(|entry| entry.path().join("bin")))
        .filter(|folder| folder.is_absolute())
        // A link on the PATH leads to the folder that has the other programs too.
        .filter_map(|folder| Some(folder.join("initdb").canonicalize().ok()?.parent()?.to_owned()))
        .find(|folder| major.is_none_or(|major| major_version(folder).as_deref() == Some(major)))
        .with_context(|| {
            let wanted = major.map_or("a Postgres server".to_owned(), |major| {
                format!("Postgres {major}, which made this database,")
            });
            format!(
                "{wanted} is neither on the PATH nor in {VERSIONED_INSTALLS}: install it (`make up` does), \
                 or name a running one with --database-url"
            )
        })
}

/// From `postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)`.
fn major_version(folder: &Path) -> Option<String> {
    let output = Command::new(folder.join("postgres")).arg("--version").output().ok()?;
    let version = str::from_utf8(&output.stdout).ok()?.split_whitespace().nth(2)?;
    Some(version.chars().take_while(char::is_ascii_digit).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_gets_its_own_major_version_or_an_error_that_names_it() {
        let newest = find(None).unwrap();
        assert_eq!(find(major_version(&newest).as_deref()).unwrap(), newest);
        assert!(find(Some("7")).unwrap_err().to_string().contains("Postgres 7"));
    }
}
