//! Child processes that end with their parent, and ports that outlast a child's restarts.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Context;
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getpid, getppid};
use tokio::net::TcpSocket;

/// A TCP port kept for a child.
///
/// The socket is bound and never listens. A child that sets `SO_REUSEADDR` can listen on the port,
/// and while the child is down the kernel gives the port to nobody who asks for a free one.
pub struct Port {
    address: SocketAddr,
    _socket: TcpSocket,
}

impl Port {
    /// Port 0 picks a free port.
    pub fn reserve(address: SocketAddr) -> anyhow::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { address: socket.local_addr()?, _socket: socket })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

type Order = (Command, mpsc::SyncSender<io::Result<Child>>);

/// The kernel sends a parent-death signal when the *thread* that forked ends. This one never does.
static PARENT_THREAD: LazyLock<mpsc::SyncSender<Order>> = LazyLock::new(|| {
    let (orders, inbox) = mpsc::sync_channel::<Order>(0);
    thread::spawn(move || {
        for (mut command, reply) in inbox {
            let child = command.spawn();
            drop(command);
            let _ = reply.send(child);
        }
    });
    orders
});

/// Starts a child that gets `signal` when this process ends, however it ends.
///
/// The child has a process group of its own, so that Ctrl-C reaches only its parent, which can then
/// stop its children in order.
#[expect(unsafe_code)]
pub fn spawn_tied(mut command: Command, signal: Signal) -> io::Result<Child> {
    let parent = getpid();
    let tie = move || {
        SigSet::empty().thread_set_mask()?;
        // A change of user clears this, so it comes after the command's own preparations.
        set_pdeathsig(signal)?;
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    command.process_group(0).stdin(Stdio::null());
    // SAFETY: between fork and exec the closure only makes system calls: no allocation and no lock.
    unsafe { command.pre_exec(tie) };
    let (reply, child) = mpsc::sync_channel(1);
    PARENT_THREAD.send((command, reply)).map_err(|_| io::Error::other("the parent thread has ended"))?;
    child.recv().map_err(io::Error::other)?
}

/// Sends each child `signal`, waits for all of them, and kills those that outlast `limit`.
pub fn stop<'a>(children: impl IntoIterator<Item = &'a mut Child>, signal: Signal, limit: Duration) {
    let began = Instant::now();
    let mut children: Vec<_> = children.into_iter().collect();
    // The id of a child that has been waited for may be another process's by now.
    let is_running = |child: &mut &mut Child| matches!(child.try_wait(), Ok(None));
    children.retain_mut(is_running);
    for child in &children {
        let pid = Pid::from_raw(child.id().cast_signed());
        // A paused process acts on no signal until it continues.
        let _ = kill(pid, signal).and_then(|()| kill(pid, Signal::SIGCONT));
    }
    while !children.is_empty() && began.elapsed() < limit {
        thread::sleep(Duration::from_millis(5));
        children.retain_mut(is_running);
    }
    for child in children {
        let _ = child.kill().and_then(|()| child.wait());
    }
}
