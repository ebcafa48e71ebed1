//! The provided buffer ring: memory from which the kernel picks a buffer as bytes arrive, so that a silent
//! stream holds none.

#![allow(unsafe_code)]

use std::{
    alloc::{self, Layout},
    io,
    mem::ManuallyDrop,
    ptr::NonNull,
    sync::atomic::{AtomicU16, Ordering},
};

use io_uring::{Submitter, types::BufRingEntry};

pub const GROUP: u16 = 0;
/// A power of two. Each buffer is used in turn, so more of them would only be colder in the cache.
const COUNT: u16 = 256;
/// Not a multiple of the page size, lest the starts of all buffers compete for the same cache sets.
const BUFFER_BYTES: usize = (16 << 10) + 512;
const RING_BYTES: usize = COUNT as usize * size_of::<BufRingEntry>();
/// The ring must start a page, and 64 KiB is the largest that Linux uses.
const LAYOUT: Layout = match Layout::from_size_align(RING_BYTES + COUNT as usize * BUFFER_BYTES, 64 << 10) {
    Ok(layout) => layout,
    Err(_) => panic!("the alignment is a power of two"),
};

/// The ring's entries, then the buffers.
pub struct Buffers {
    memory: NonNull<u8>,
    tail: u16,
    /// Which of them the kernel does not have. It turns a mistake about an owner into a panic.
    is_out: [bool; COUNT as usize],
}

/// A buffer that the kernel has filled and will not touch until it is recycled.
#[must_use]
pub struct Filled {
    id: u16,
    len: usize,
}

impl Buffers {
    /// The memory is freed only by dropping the result, which must wait until no receive is in flight.
    pub fn register(submitter: &Submitter<'_>) -> io::Result<ManuallyDrop<Self>> {
        // SAFETY: the layout is not empty.
        let memory = NonNull::new(unsafe { alloc::alloc(LAYOUT) }).ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the allocation starts with this many bytes. The buffers are read only where a receive wrote.
        unsafe { memory.write_bytes(0, RING_BYTES) };
        let mut buffers = Self { memory, tail: 0, is_out: [true; COUNT as usize] };
        (0..COUNT).for_each(|id| buffers.recycle(Filled { id, len: 0 }));
        // SAFETY: the memory holds `COUNT` entries, and the caller keeps it while the kernel may use them.
        unsafe { submitter.register_buf_ring_with_flags(memory.as_ptr() as u64, COUNT, GROUP, 0)? };
        Ok(ManuallyDrop::new(buffers))
    }

    /// # Safety
    /// A completion must have named this buffer and length.
    pub unsafe fn take(&mut self, id: u16, len: usize) -> Filled {
        assert!(!std::mem::replace(&mut self.is_out[usize::from(id)], true), "a buffer has two owners");
        Filled { id, len }
    }

    pub fn are_all_back(&self) -> bool {
        !self.is_out.contains(&true)
    }

    pub fn bytes<'a>(&'a self, filled: &'a mut Filled) -> &'a mut [u8] {
        // SAFETY: the kernel wrote `len` bytes there, and `filled` is the only claim on the buffer.
        unsafe { std::slice::from_raw_parts_mut(self.start(filled.id), filled.len) }
    }

    pub fn recycle(&mut self, filled: Filled) {
        self.is_out[usize::from(filled.id)] = false;
        let entries = self.memory.cast::<BufRingEntry>().as_ptr();
        // SAFETY: the index is within the ring. The kernel has consumed that entry, since a buffer is out, and
        // it reads the ring only while this thread is in a system call.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % COUNT)) };
        entry.set_addr(self.start(filled.id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(filled.id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned field of the first entry, which the setters leave alone.
        unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) }
            .store(self.tail, Ordering::Release);
    }

    fn start(&self, id: u16) -> *mut u8 {
        self.memory.as_ptr().wrapping_add(RING_BYTES + usize::from(id) * BUFFER_BYTES)
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: `register` allocated it with this layout.
        unsafe { alloc::dealloc(self.memory.as_ptr(), LAYOUT) }
    }
}
