//! An upgrade in place. The running proxy starts its successor and passes it the listening sockets, which
//! so never close. It serves on until the successor says that it does.

use std::{
    fs::{self, File},
    io::{self, BufRead, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    net::TcpListener,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net as blocking,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, fork},
};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    process::Command,
    time::{sleep, timeout},
};

use super::listen::Listeners;

const SOCKET_FILE: &str = "upgrade.sock";
/// Tells a process that its standard input leads to its predecessor. The value is the version of this exchange.
const SUCCESSOR: (&str, &str) = ("SALTGATE_SUCCEEDS", "1");
const ORDER_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ORDER_BYTES: u64 = 16 << 10;
/// Beyond the successor's own deadline, so that it is the one to say what kept it.
const PATIENCE_MARGIN: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Order {
    program: PathBuf,
}

/// The successor's process id, or why there is none. Both exchanges end with it, as one line of JSON.
type Verdict = Result<u32, String>;

/// A socket's path has at most 107 bytes, and a state directory's may have more.
fn socket_path(dir: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET_FILE}", dir.as_raw_fd())
}

fn line(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(value).map(|json| json + "\n")
}

/// Has the proxy that runs on `state_dir` replace itself with `program`. Returns the successor's process id.
pub fn upgrade(state_dir: &Path, program: PathBuf) -> anyhow::Result<u32> {
    ensure!(!state_dir.as_os_str().is_empty(), "proxy.state_dir is not set; give --config or --state-dir");
    let mut stream = File::open(state_dir)
        .and_then(|dir| blocking::UnixStream::connect(socket_path(&dir)))
        .with_context(|| format!("cannot reach a running proxy in {}", state_dir.display()))?;
    stream.write_all(line(&Order { program })?.as_bytes())?;
    let answer = io::BufReader::new(stream).lines().next().context("the proxy stopped before it answered")?;
    serde_json::from_str::<Verdict>(&answer?)?.map_err(|cause| anyhow!("the old proxy serves on: {cause}"))
}

/// The running proxy's side.
pub struct Incumbent {
    orders: UnixListener,
    listeners: Listeners,
    /// Zero refuses every order.
    limit: Duration,
}

impl Incumbent {
    pub fn listen(state_dir: &Path, listeners: Listeners, limit: Duration) -> io::Result<Self> {
        let dir = File::open(state_dir)?;
        drop(fs::remove_file(socket_path(&dir)));
        Ok(Self { orders: UnixListener::bind(socket_path(&dir))?, listeners, limit })
    }

    /// Returns once a successor serves. Dropping this makes one that is still starting give up.
    pub async fn succession(self) {
        loop {
            let Ok((mut stream, _)) = self.orders.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let verdict: Verdict = self.obey(&mut stream).await.map_err(|error| format!("{error:#}"));
            match &verdict {
                Ok(pid) => drop(sd_notify::notify(&[sd_notify::NotifyState::MainPid(*pid)])),
                Err(cause) => tracing::warn!("no upgrade: {cause}"),
            }
            drop(stream.write_all(line(&verdict).unwrap_or_default().as_bytes()).await);
            if verdict.is_ok() {
                return;
            }
        }
    }

    async fn obey(&self, stream: &mut UnixStream) -> anyhow::Result<u32> {
        let user = stream.peer_cred()?.uid();
        let order = timeout(ORDER_TIMEOUT, read_line(stream)).await?.context("no order came")?;
        let Order { program } = serde_json::from_str(&order)?;
        ensure!(
            [0, nix::unistd::geteuid().as_raw()].contains(&user),
            "only its own user or root may upgrade it"
        );
        ensure!(
            !self.limit.is_zero(),
            "its proxy.upgrade_timeout_ms is 0, as under `saltgate up`; restart it"
        );

        tracing::info!(program = %program.display(), "starting a successor");
        let (ours, theirs) = blocking::UnixStream::pair()?;
        let mut command = Command::new(&program);
        command.args(std::env::args_os().skip(1)).env(SUCCESSOR.0, SUCCESSOR.1).stdin(OwnedFd::from(theirs));
        let group =
            spawn_orphan(command).await.with_context(|| format!("cannot start {}", program.display()))?;
        let answer = timeout(self.limit + PATIENCE_MARGIN, self.pass_listeners(ours)).await;
        match answer.map(|line| serde_json::from_str::<Verdict>(&line?).ok()) {
            Ok(Some(verdict)) => verdict.map_err(|cause| anyhow!("the new one cannot: {cause}")),
            Ok(None) => bail!("the new one ended; the proxy's log says why"),
            Err(_) => {
                killpg(group, Signal::SIGKILL)?;
                bail!("the new one did not answer within proxy.upgrade_timeout_ms")
            }
        }
    }

    /// Each socket goes with one byte, which says whether more follow. Returns the answer.
    async fn pass_listeners(&self, channel: blocking::UnixStream) -> Option<String> {
        channel.set_nonblocking(true).ok()?;
        let (mut channel, Listeners { metrics, api }) =
            (UnixStream::from_std(channel).ok()?, &self.listeners);
        for (index, listener) in [metrics].into_iter().chain(api).enumerate() {
            let send = || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let (mut rights, sockets) = (SendAncillaryBuffer::new(&mut space), [listener.as_fd()]);
                rights.push(SendAncillaryMessage::ScmRights(&sockets));
                let more = [u8::from(index < api.len())];
                Ok(sendmsg(&channel, &[IoSlice::new(&more)], &mut rights, SendFlags::NOSIGNAL)?)
            };
            channel.async_io(tokio::io::Interest::WRITABLE, send).await.ok()?;
        }
        read_line(&mut channel).await
    }
}

/// Returns its process group. systemd waits for a service to stop only if the main process was its own child
/// when it was told of it, and otherwise kills it at once. An orphan is that.
#[allow(unsafe_code)]
async fn spawn_orphan(mut command: Command) -> anyhow::Result<Pid> {
    // SAFETY: the new process has one thread, and does nothing but fork and exit.
    unsafe {
        command.process_group(0).pre_exec(|| if fork()?.is_parent() { libc::_exit(0) } else { Ok(()) });
    }
    let mut parent = command.spawn()?;
    let group = Pid::from_raw(parent.id().context("it has no process id")?.cast_signed());
    parent.wait().await?;
    Ok(group)
}

async fn read_line(stream: &mut UnixStream) -> Option<String> {
    BufReader::new(stream.take(MAX_ORDER_BYTES)).lines().next_line().await.ok()?
}

/// The successor's side.
pub struct Predecessor(blocking::UnixStream);

impl Predecessor {
    /// None unless a running proxy started this process.
    pub fn meet() -> anyhow::Result<Option<(Self, Listeners)>> {
        let Some(version) = std::env::var_os(SUCCESSOR.0) else { return Ok(None) };
        ensure!(version == SUCCESSOR.1, "this version cannot take over from the running one; restart it");
        let channel = blocking::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (mut sockets, mut more) = (Vec::new(), [1]);
        while more != [0] {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut rights = RecvAncillaryBuffer::new(&mut space);
            recvmsg(&channel, &mut [IoSliceMut::new(&mut more)], &mut rights, RecvFlags::CMSG_CLOEXEC)?;
            let Some(RecvAncillaryMessage::ScmRights(passed)) = rights.drain().next() else {
                bail!("the running proxy did not pass its listeners");
            };
            sockets.extend(passed.map(TcpListener::from));
        }
        Ok(Some((Self(channel), Listeners { metrics: sockets.remove(0), api: sockets })))
    }

    /// Returns if the predecessor stops waiting.
    pub async fn gone(&self) {
        let watched = self.0.set_nonblocking(true).and_then(|()| UnixStream::from_std(self.0.try_clone()?));
        if let Ok(mut channel) = watched {
            drop(channel.read_u8().await);
        }
    }

    pub fn tell(mut self, outcome: Result<(), &anyhow::Error>) {
        let verdict: Verdict = outcome.map(|()| std::process::id()).map_err(|error| format!("{error:#}"));
        drop(self.0.write_all(line(&verdict).unwrap_or_default().as_bytes()));
    }
}
