//! `saltgate doctor`. It changes nothing, and goes on past a part that it cannot reach.

mod gateway;
mod machine;

use std::time::Duration;

use anyhow::ensure;
use saltgate_admin::Client;
use serde::Serialize;

use super::access::Access;
use crate::local::StackFile;

/// A part that takes longer to answer is as good as down.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Control's database, to check it directly [default: that of `saltgate up`]
    #[arg(long, value_name = "URL", env = "SALTGATE_CONTROL__DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    /// It serves, but not as well or as safely as it could.
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    finding: String,
    /// None if there is nothing to fix, or the finding says how.
    fix: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn ok(&mut self, check: &'static str, finding: impl ToString) {
        self.note(Level::Ok, check, finding, "");
    }

    fn note(&mut self, level: Level, check: &'static str, finding: impl ToString, fix: &str) {
        let fix = (!fix.is_empty()).then(|| fix.to_owned());
        self.0.push(Finding { check, level, finding: finding.to_string(), fix });
    }

    /// For a check that has found nothing wrong.
    fn otherwise(&mut self, check: &'static str, finding: impl ToString) {
        if self.0.iter().all(|found| found.check != check) {
            self.ok(check, finding);
        }
    }
}

/// In the gateway itself, whatever this machine is like.
pub fn finds_fault(client: &Client) -> anyhow::Result<bool> {
    let mut findings = Findings::default();
    gateway::check(&mut findings, client)?;
    Ok(findings.0.iter().any(|finding| finding.level != Level::Ok))
}

pub fn run(Args { database_url, access }: Args) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    machine::io_uring(&mut findings);
    machine::open_files(
        &mut findings,
        nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)?.1,
    );
    let own = || Some(StackFile::read(access.local_dir()?).ok()?.database.url);
    match database_url.or_else(own) {
        Some(url) => machine::database(&mut findings, &url)?,
        None => findings.note(Level::Warn, "database", "it was not checked", "give --database-url"),
    }
    if let Err(error) =
        access.connect().and_then(|client| gateway::check(&mut findings, &client.with_timeout(PATIENCE)))
    {
        let fix = match error.downcast_ref().map(saltgate_admin::Error::status) {
            Some(Some(401 | 403)) => "give an operator's token, or the admin token, with --token-file",
            Some(Some(_)) => "see control's log, and the database",
            Some(None) => "start `saltgate control`, or correct the URL",
            // The message has said what to do.
            None => "",
        };
        findings.note(Level::Fail, "control", format!("{error:#}"), fix);
    }
    let line = |Finding { check, level, finding, fix }: &Finding| {
        let fix = fix.as_ref().map_or(String::new(), |fix| format!("{:17}fix: {fix}\n", ""));
        format!(
            "{:5} {check:10} {}\n{fix}",
            saltgate_admin::word(level),
            finding.replace(char::is_control, " ")
        )
    };
    access.output().either(&findings.0, || Ok(findings.0.iter().map(line).collect()))?;
    let failures = findings.0.iter().filter(|finding| finding.level == Level::Fail).count();
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}
