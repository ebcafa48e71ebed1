//! The pump's io_uring, and the operations that it submits.

#![allow(unsafe_code)]

use std::{
    fs::File,
    io::{self, Write},
    mem::ManuallyDrop,
    os::fd::{AsRawFd, FromRawFd, RawFd},
};

use io_uring::{
    IoUring, cqueue, opcode,
    squeue::{Entry, Flags},
    types::{Fd, Timespec},
};

use super::buffers::{self, Buffers, Filled};
use crate::relay::pulse::TICK;

const SUBMISSIONS: u32 = 1024;
/// The kernel keeps any beyond these until there is room.
const COMPLETIONS: u32 = 4096;
static TICK_LENGTH: Timespec = Timespec::new().sec(TICK.as_secs()).nsec(TICK.subsec_nanos());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Receive,
    /// From the buffer in which the bytes arrived. It never waits.
    SendInPlace,
    SendQueued,
    WatchClient,
    Bell,
    Tick,
    Cancel,
}

impl Op {
    const ALL: [Self; 7] = [
        Self::Receive,
        Self::SendInPlace,
        Self::SendQueued,
        Self::WatchClient,
        Self::Bell,
        Self::Tick,
        Self::Cancel,
    ];

    fn tag(self, slot: usize) -> u64 {
        (slot as u64) << 8 | self as u64
    }
}

pub struct Completion {
    pub op: Op,
    pub slot: usize,
    /// A count of bytes, or an error number negated.
    pub result: i32,
    /// The operation goes on.
    pub more: bool,
    pub filled: Option<Filled>,
}

/// Wakes the pump from another thread.
pub struct Bell(File);

impl Bell {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and has no other owner.
            fd => Ok(Self(unsafe { File::from_raw_fd(fd) })),
        }
    }

    /// Each write completes the pump's poll anew, so the count is never read. It fails only at 2⁶⁴.
    pub fn ring(&self) {
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }
}

pub struct Ring {
    uring: IoUring,
    /// Leaked if the pump fails with receives in flight.
    pub buffers: ManuallyDrop<Buffers>,
    /// Sends that complete as they are submitted, and whose completions have not been taken.
    sends_in_place: usize,
    /// Something waits for one of those completions.
    hurried: bool,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        let buffers = Buffers::register(&uring.submitter())?;
        Ok(Self { uring, buffers, sends_in_place: 0, hurried: false })
    }

    /// Submits what has been asked for, and waits for news.
    ///
    /// That a send went out is no news. Counting past those completions makes it one system call for a batch
    /// of frames, and not two. The rest of a short send then waits for the next frame or tick, by a client
    /// whose socket is full in any case.
    pub fn turn(&mut self, completions: &mut Vec<Completion>) {
        let wanted = if std::mem::take(&mut self.hurried) { 1 } else { self.sends_in_place + 1 };
        tolerate(self.uring.submit_and_wait(wanted));
        completions.extend(self.uring.completion().map(|entry| {
            let (op, result) = (Op::ALL[(entry.user_data() & 0xff) as usize], entry.result());
            self.sends_in_place -= usize::from(op == Op::SendInPlace);
            // SAFETY: this completion names the buffer, and is read once.
            let filled = cqueue::buffer_select(entry.flags())
                .map(|id| unsafe { self.buffers.take(id, result.max(0) as usize) });
            Completion {
                op,
                slot: (entry.user_data() >> 8) as usize,
                result,
                more: cqueue::more(entry.flags()),
                filled,
            }
        }));
    }

    /// Makes the next turn return on any completion.
    pub fn hurry(&mut self) {
        self.hurried = true;
    }

    pub fn receive(&mut self, slot: usize, engine: RawFd) {
        self.push(
            opcode::RecvMulti::new(Fd(engine), buffers::GROUP).build().user_data(Op::Receive.tag(slot)),
        );
    }

    /// # Safety
    /// `bytes` must stay where they are, unchanged, until the completion has been taken.
    pub unsafe fn send(&mut self, op: Op, slot: usize, client: RawFd, bytes: &[u8]) {
        let in_place = op == Op::SendInPlace;
        self.sends_in_place += usize::from(in_place);
        let flags = libc::MSG_NOSIGNAL | if in_place { libc::MSG_DONTWAIT } else { 0 };
        let len = bytes.len().min(i32::MAX as usize) as u32;
        self.push(
            opcode::Send::new(Fd(client), bytes.as_ptr(), len).flags(flags).build().user_data(op.tag(slot)),
        );
    }

    /// Completes when the client hangs up, and reads nothing: what it sends is its next request.
    pub fn watch_client(&mut self, slot: usize, client: RawFd) {
        let poll = opcode::PollAdd::new(Fd(client), libc::POLLRDHUP as u32);
        self.push(poll.build().user_data(Op::WatchClient.tag(slot)));
    }

    pub fn listen(&mut self, bell: &Bell) {
        let poll = opcode::PollAdd::new(Fd(bell.0.as_raw_fd()), libc::POLLIN as u32).multi(true);
        self.push(poll.build().user_data(Op::Bell.tag(0)));
    }

    pub fn await_tick(&mut self) {
        self.push(opcode::Timeout::new(&TICK_LENGTH).build().user_data(Op::Tick.tag(0)));
    }

    /// The operation still has a last completion of its own.
    pub fn cancel(&mut self, op: Op, slot: usize) {
        let cancel = opcode::AsyncCancel::new(op.tag(slot)).build();
        self.push(cancel.flags(Flags::SKIP_SUCCESS).user_data(Op::Cancel.tag(slot)));
    }

    /// # Safety
    /// No receive may be in flight, and the ring may not be used again.
    pub unsafe fn free_buffers(&mut self) {
        if self.uring.submitter().unregister_buf_ring(buffers::GROUP).is_ok() {
            // SAFETY: the kernel has let go of the memory, and the caller does not come back for it.
            unsafe { ManuallyDrop::drop(&mut self.buffers) }
        }
    }

    fn push(&mut self, entry: Entry) {
        // SAFETY: entries point only at a static, or at bytes for which the caller of `send` answers.
        while unsafe { self.uring.submission().push(&entry) }.is_err() {
            tolerate(self.uring.submit());
        }
    }
}

/// A signal or a passing shortage only means that the call is made again. Any other error is a bug here.
fn tolerate(entered: io::Result<usize>) {
    if let Err(error) = entered {
        let passing = matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY));
        assert!(passing, "io_uring_enter failed: {error}");
    }
}
