//! The listener, its connections, and the thread that runs them.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use foldhash::HashMap;
use monoio::time::{sleep, timeout};
use monoio::{FusionDriver, RuntimeBuilder};
use socket2::{Domain, SockRef, Type};

use crate::config::Config;
use crate::engine::Engine;
use crate::http::{self, ReadError};
use crate::routes::{self, Next};
use crate::socket::Socket;

/// uvicorn's default.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const BACKLOG: i32 = 4096;

/// A simulator whose port is bound. Connections wait until it runs.
pub struct Server {
    listener: Arc<TcpListener>,
    addr: SocketAddr,
    config: Config,
}

impl Server {
    pub fn bind(config: Config) -> anyhow::Result<Self> {
        let config = config.checked()?;
        let listen = || {
            let socket = socket2::Socket::new(Domain::for_address(config.listen), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.set_nonblocking(true)?;
            socket.bind(&config.listen.into())?;
            socket.listen(BACKLOG)?;
            std::io::Result::Ok(TcpListener::from(socket))
        };
        let listener = listen().with_context(|| format!("cannot listen on {}", config.listen))?;
        Ok(Self { addr: listener.local_addr()?, listener: Arc::new(listener), config })
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// Serves on this thread, on io_uring where the host allows it and on epoll elsewhere.
    pub fn run(self) -> anyhow::Result<()> {
        let mut runtime = RuntimeBuilder::<FusionDriver>::new().enable_timer().build()?;
        runtime.block_on(self.accept())
    }

    /// Serves on a thread of its own, until the result is dropped.
    pub fn spawn(self) -> Running {
        let (listener, addr) = (Arc::clone(&self.listener), self.addr);
        let thread = thread::spawn(|| self.run().expect("the simulator failed"));
        Running { listener, addr, thread: Some(thread) }
    }

    async fn accept(self) -> anyhow::Result<()> {
        let engine = Rc::new(Engine::new(self.config)?);
        let stepping = Rc::clone(&engine);
        monoio::spawn(async move {
            if let Some(stepper) = &stepping.stepper {
                stepper.run().await;
            }
        });
        let readiness = monoio::net::TcpListener::from_std(self.listener.try_clone()?)?;
        let open: Rc<RefCell<HashMap<u64, Rc<Socket>>>> = Rc::default();
        let mut accepted = 0;
        loop {
            match self.listener.accept().and_then(|(stream, _)| Socket::new(accepted + 1, stream)) {
                Ok(socket) => {
                    accepted += 1;
                    let (socket, engine, open) = (Rc::new(socket), Rc::clone(&engine), Rc::clone(&open));
                    open.borrow_mut().insert(socket.number, Rc::clone(&socket));
                    monoio::spawn(async move {
                        converse(&engine, &socket).await;
                        open.borrow_mut().remove(&socket.number);
                    });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => readiness.readable(false).await?,
                // The listener was shut down: see `Running::drop`.
                Err(error) if error.kind() == ErrorKind::InvalidInput => break,
                Err(error) => {
                    tracing::warn!(%error, "the simulator cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        // The runtime leaks the tasks that it is dropped with, and their sockets would stay open.
        drop(readiness);
        open.borrow().values().for_each(|socket| socket.close());
        loop {
            let done = open.borrow().is_empty();
            sleep(Duration::from_millis(1)).await;
            if done {
                return Ok(());
            }
        }
    }
}

async fn converse(engine: &Engine, socket: &Socket) {
    let mut reused = false;
    loop {
        let idle = socket.input.borrow().is_empty();
        if idle && !matches!(timeout(IDLE_TIMEOUT, socket.fill()).await, Ok(Ok(()))) {
            break;
        }
        let request = match http::read_request(socket).await {
            Ok(request) => request,
            Err(ReadError::Gone) => break,
            Err(ReadError::Refused(status, reason)) => {
                let refusal = http::response(engine.config.frontend, status, "text/plain", reason.as_bytes());
                let _ = socket.send(&refusal).await;
                break;
            }
        };
        match routes::serve(engine, socket, &request, reused).await {
            Ok(Next::KeepOpen) if request.keep_alive => reused = true,
            Ok(Next::Reset) if socket.reset_on_drop().is_ok() => return,
            _ => break,
        }
    }
    socket.close();
}

/// A simulator on its own thread. Dropping it closes its port and every connection.
pub struct Running {
    listener: Arc<TcpListener>,
    addr: SocketAddr,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Shutting a listener down wakes whoever waits on it, and makes `accept` fail.
        if SockRef::from(&*self.listener).shutdown(Shutdown::Both).is_ok()
            && let Some(thread) = self.thread.take()
        {
            // A panic on that thread has been printed already.
            let _ = thread.join();
        }
    }
}
