//! A wire between one proxy and control that a test can cut, in one direction or both.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Copy)]
pub enum Direction {
    ToControl,
    ToProxy,
}

pub struct Tap {
    pub address: SocketAddr,
    wire: Arc<Wire>,
}

#[derive(Default)]
struct Wire {
    muted: [AtomicBool; 2],
    sockets: Mutex<Vec<TcpStream>>,
    removed: AtomicBool,
}

impl Tap {
    pub fn to(control: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tap = Self { address: listener.local_addr().unwrap(), wire: Arc::default() };
        let wire = Arc::clone(&tap.wire);
        thread::spawn(move || {
            for proxy in listener.incoming().flatten().take_while(|_| !wire.removed.load(SeqCst)) {
                if let Ok(control) = TcpStream::connect(control) {
                    wire.carry(&proxy, &control, Direction::ToControl);
                    wire.carry(&control, &proxy, Direction::ToProxy);
                    wire.sockets.lock().unwrap().extend([proxy, control]);
                }
            }
        });
        tap
    }

    /// From now on, bytes that go this way are lost without a sign to either end.
    pub fn mute(&self, direction: Direction) {
        self.wire.muted[direction as usize].store(true, SeqCst);
    }

    pub fn cut(&self) {
        self.mute(Direction::ToControl);
        self.mute(Direction::ToProxy);
    }

    /// Closes the connections that have lost bytes, and carries new ones faithfully.
    pub fn mend(&self) {
        let mut sockets = self.wire.sockets.lock().unwrap();
        for socket in sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.wire.muted.iter().for_each(|muted| muted.store(false, SeqCst));
    }
}

impl Wire {
    fn carry(self: &Arc<Self>, from: &TcpStream, to: &TcpStream, direction: Direction) {
        let (wire, mut from, mut to) = (Arc::clone(self), from.try_clone().unwrap(), to.try_clone().unwrap());
        let _ = to.set_nodelay(true);
        thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            let muted = || wire.muted[direction as usize].load(SeqCst);
            while let Ok(read @ 1..) = from.read(&mut buffer) {
                if !muted() && to.write_all(&buffer[..read]).is_err() {
                    break;
                }
            }
            if !muted() {
                let _ = to.shutdown(Shutdown::Both);
            }
        });
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.wire.removed.store(true, SeqCst);
        self.mend();
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}
