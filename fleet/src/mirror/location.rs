//! From a mirror's location to the store behind it.

use std::{env, fs, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use object_store::{
    ClientConfigKey, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    local::LocalFileSystem,
    prefix::PrefixStore,
};

/// Without one of these the library would ask the cloud's metadata address, and hang where there is none.
const CREDENTIALS: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
];
/// For one part, on a slow link.
const REQUEST_TIMEOUT: &str = "5m";
const RETRIES: usize = 5;

/// Also returns the location's one spelling.
pub fn open(location: &str) -> anyhow::Result<(String, Arc<dyn ObjectStore>)> {
    let Some(place) = location.strip_prefix("s3://") else {
        ensure!(!location.contains("://"), "a mirror is s3://BUCKET/PREFIX, or a directory");
        let dir = fs::canonicalize(location)?;
        return Ok((
            dir.to_str().context("its path is not UTF-8")?.to_owned(),
            Arc::new(LocalFileSystem::new_with_prefix(dir)?),
        ));
    };
    ensure!(
        CREDENTIALS.iter().any(|name| env::var_os(name).is_some()),
        "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or one of {}",
        CREDENTIALS[1..].join(", ")
    );
    let place = place.trim_end_matches('/');
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let is_plain =
        builder.get_config_value(&AmazonS3ConfigKey::Endpoint).is_some_and(|url| url.starts_with("http://"));
    let store = builder
        .with_allow_http(is_plain)
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT)
        .with_retry(RetryConfig {
            max_retries: RETRIES,
            retry_timeout: Duration::from_secs(600),
            ..RetryConfig::default()
        })
        .build()?;
    Ok((format!("s3://{place}"), Arc::new(PrefixStore::new(store, prefix))))
}
