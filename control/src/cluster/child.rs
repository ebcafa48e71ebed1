//! Runs Postgres as another user.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};

#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub uid: Uid,
    pub gid: Gid,
}

/// Has the command inherit `dir`, and run as `user` if there is one.
#[expect(unsafe_code)]
pub(super) fn run_as(command: &mut Command, user: Option<Identity>, dir: File) {
    // Postgres wants to return to its working directory, which the other user may not be able to do.
    command.current_dir("/");
    let prepare = move || {
        fcntl(&dir, FcntlArg::F_SETFD(FdFlag::empty()))?;
        if let Some(Identity { uid, gid }) = user {
            setgroups(&[])?;
            setgid(gid)?;
            setuid(uid)?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls: no allocation and no lock.
    unsafe { command.pre_exec(prepare) };
}
