//! The checks that need no gateway: this machine's kernel, limits and clock, and the database.

use jiff::Timestamp;
use saltgate_control::db;

use super::{Findings, Level, PATIENCE};

/// A stream takes two.
const ENOUGH_FILES: u64 = 65_536;
const MAX_SKEW_SECONDS: f64 = 1.0;
/// With any of these off, a crash can lose a charge that was acknowledged.
const DURABILITY: &str = "SELECT name FROM pg_settings
    WHERE name IN ('fsync', 'synchronous_commit', 'full_page_writes') AND setting = 'off'";

pub(super) fn io_uring(findings: &mut Findings) {
    match saltgate_proxy::relay::try_pump() {
        Ok(()) => findings.ok("io_uring", "the pump runs on this machine"),
        Err(error) => findings.note(
            Level::Warn,
            "io_uring",
            format!("the pump cannot run on this machine ({error}), so a streamed token costs more CPU"),
            "use Linux 6.1 or later with kernel.io_uring_disabled=0; in a container, allow io_uring in its seccomp profile",
        ),
    }
}

pub(super) fn open_files(findings: &mut Findings, most: u64) {
    let finding = format!("a process may open {most} files, for under {} streams a proxy", most / 2);
    if most >= ENOUGH_FILES {
        return findings.ok("files", finding);
    }
    findings.note(
        Level::Warn,
        "files",
        finding,
        "raise the hard limit: LimitNOFILE= in a systemd unit, or /etc/security/limits.conf",
    );
}

/// Limits go by the database's clock, but logs, spans and a restarted proxy without control go by this one.
pub(super) fn clock(findings: &mut Findings, asked: Timestamp, theirs: Timestamp, answered: Timestamp) {
    let skew = theirs.duration_since(theirs.clamp(asked.min(answered), answered)).as_secs_f64();
    if skew.abs() > MAX_SKEW_SECONDS {
        let finding = format!(
            "this machine is {:.1} s {} the database",
            skew.abs(),
            if skew > 0.0 { "behind" } else { "ahead of" }
        );
        findings.note(Level::Warn, "clock", finding, "run NTP on both, as with `timedatectl set-ntp true`");
    } else {
        findings.ok("clock", "this machine and the database agree");
    }
}

pub(super) fn database(findings: &mut Findings, url: &str) -> anyhow::Result<()> {
    let inspect = async {
        let client = db::connect(url).await?;
        if let Err(error) = db::check_schema(&client).await {
            findings.note(Level::Fail, "database", error, "");
        }
        for row in client.query(DURABILITY, &[]).await? {
            let name: &str = row.try_get(0)?;
            let fix = format!("ALTER SYSTEM SET {name} = on; SELECT pg_reload_conf()");
            findings.note(
                Level::Fail,
                "database",
                format!("{name} is off, so a crash can lose charges"),
                &fix,
            );
        }
        let row =
            client.query_one("SELECT current_setting('server_version'), pg_is_in_recovery()", &[]).await?;
        if row.try_get(1)? {
            findings.note(
                Level::Fail,
                "database",
                "it is a read-only standby",
                "point control.database_url at the primary",
            );
        }
        findings.otherwise(
            "database",
            format!("Postgres {} is durable, and its schema is current", row.try_get::<_, &str>(0)?),
        );
        anyhow::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let inspected = runtime.block_on(async { tokio::time::timeout(PATIENCE, inspect).await });
    if let Err(error) = inspected.unwrap_or_else(|_| Err(anyhow::anyhow!("it does not answer"))) {
        findings.note(Level::Fail, "database", error, "start Postgres, or correct the URL");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_no_skew_and_few_files_are_a_warning() {
        let (mut findings, at) = (Findings::default(), |second| Timestamp::from_second(second).unwrap());
        [12, 17, 5].into_iter().for_each(|theirs| clock(&mut findings, at(10), at(theirs), at(14)));
        [1_024, 1 << 20].into_iter().for_each(|most| open_files(&mut findings, most));
        let warnings =
            findings.0.iter().filter(|found| found.level == Level::Warn).map(|found| &found.finding);
        let expected = [
            "this machine is 3.0 s behind the database",
            "this machine is 5.0 s ahead of the database",
            "a process may open 1024 files, for under 512 streams a proxy",
        ];
        assert_eq!(Vec::from_iter(warnings), expected);
    }
}
