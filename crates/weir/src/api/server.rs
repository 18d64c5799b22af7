//! Accepts clients, and serves a bounded number of them.
//!
//! The Unix socket and TCP are two [`Door`]s with seats of their own, so nothing on the network can keep a command out.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ipnet::IpNet;
use signal_hook::iterator::Handle;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use weir_datapath::privileges;

use super::call::Refusal;
use super::patience::{Impatient, PATIENCE};
use super::seats::{Seat, Seats};
use super::tcp::Guard;

const UNIX_CLIENTS: usize = 64;
const TCP_CLIENTS: usize = 128;
const CLIENTS_PER_ADDRESS: usize = 32;
/// So many more are told that there is no room. Any beyond those are hung up on.
const TURNED_AWAY: usize = 16;
/// Of a door's clients.
const STREAMS: usize = 16;
const MAX_HEAD: usize = 16 << 10;
/// How long a switch that has ended waits for its last answers to be taken.
const FAREWELL: Duration = Duration::from_secs(3);
/// Finds out that the reader of a quiet stream has vanished.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

pub struct Server {
    runtime: Arc<Runtime>,
    /// Each connection holds a receiver.
    closing: watch::Sender<bool>,
}

/// Bound, so that a start fails early. Clients wait until the server starts.
pub struct Listeners {
    pub unix: std::os::unix::net::UnixListener,
    pub tcp: Option<(Vec<std::net::TcpListener>, Guard)>,
    pub annex: Option<Annex>,
}

/// A door to other routes than the API's, which guard themselves.
pub struct Annex {
    pub listeners: Vec<std::net::TcpListener>,
    pub tls: Option<TlsAcceptor>,
    pub routes: Router,
    /// If there are any, they may take all seats, and others get only standing room.
    pub proxies: Vec<IpNet>,
}

pub struct Door {
    /// Closing these signals stops the switch.
    pub endings: Handle,
    /// None for the Unix socket, which its file's mode guards, and for an [`Annex`].
    pub guard: Option<Guard>,
    pub streams: Seats,
    tls: Option<TlsAcceptor>,
    proxies: Vec<IpNet>,
    seats: Seats,
    standing_room: Seats,
    routes: Router,
    closing: watch::Sender<bool>,
}

/// One connection.
pub struct Client {
    pub door: Arc<Door>,
    /// None on the Unix socket.
    pub peer: Option<IpAddr>,
    /// It may then read as slowly as it likes.
    pub is_streaming: AtomicBool,
    _seat: Seat,
}

impl Server {
    /// Serves in the background until the process ends.
    pub fn start(Listeners { unix, tcp, annex }: Listeners, routes: Router, endings: &Handle) -> Result<Self> {
        let runtime = Arc::new(Builder::new_current_thread().enable_all().thread_name("weir-call").build()?);
        let closing = watch::Sender::new(false);
        let door = |guard: Option<Guard>, seats| Door {
            endings: endings.clone(),
            tls: guard.as_ref().and_then(|guard| guard.tls.clone()),
            proxies: Vec::new(),
            guard,
            streams: Seats::new(STREAMS, STREAMS),
            seats,
            standing_room: Seats::new(TURNED_AWAY, TURNED_AWAY),
            routes: routes.clone(),
            closing: closing.clone(),
        };
        let _inside = runtime.enter();
        unix.set_nonblocking(true)?;
        let unix = Listener::Unix(UnixListener::from_std(unix)?);
        runtime.spawn(accept(unix, Arc::new(door(None, Seats::new(UNIX_CLIENTS, UNIX_CLIENTS)))));
        let tcp =
            tcp.map(|(listeners, guard)| (listeners, door(Some(guard), Seats::new(TCP_CLIENTS, CLIENTS_PER_ADDRESS))));
        let annex = annex.map(|Annex { listeners, tls, routes, proxies }| {
            let seats = Seats::new(TCP_CLIENTS, if proxies.is_empty() { CLIENTS_PER_ADDRESS } else { TCP_CLIENTS });
            (listeners, Door { tls, routes, proxies, ..door(None, seats) })
        });
        for (listeners, door) in tcp.into_iter().chain(annex) {
            let door = Arc::new(door);
            for listener in listeners {
                listener.set_nonblocking(true)?;
                runtime.spawn(accept(Listener::Tcp(TcpListener::from_std(listener)?), Arc::clone(&door)));
            }
        }
        let served = Arc::clone(&runtime);
        privileges::spawn("weir-api", privileges::NOTHING, move || served.block_on(std::future::pending()))
            .context("cannot start a thread")?;
        Ok(Self { runtime: Arc::clone(&runtime), closing })
    }

    /// Lets the answers that are under way finish.
    pub fn close(&self) {
        self.closing.send_replace(true);
        self.runtime.block_on(async { drop(timeout(FAREWELL, self.closing.closed()).await) });
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener),
}

impl Listener {
    async fn accept(&self) -> io::Result<(Box<dyn Stream>, Option<IpAddr>)> {
        match self {
            Self::Unix(listener) => Ok((Box::new(listener.accept().await?.0), None)),
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                // These fail only for a connection that is already over.
                let _ = stream.set_nodelay(true).and(SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE));
                Ok((Box::new(stream), Some(peer.ip().to_canonical())))
            }
        }
    }
}

async fn accept(listener: Listener, door: Arc<Door>) {
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of descriptors or memory: trying again at once would only spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let is_expected =
            door.proxies.is_empty() || peer.is_some_and(|peer| door.proxies.iter().any(|net| net.contains(&peer)));
        let seats = if is_expected { &door.seats } else { &door.standing_room };
        let seated = seats.take(peer).map(|seat| (seat, door.routes.clone()));
        if let Some((seat, routes)) = seated.or_else(|| Some((door.standing_room.take(peer)?, no_room()))) {
            let client = Client { door: Arc::clone(&door), peer, is_streaming: AtomicBool::new(false), _seat: seat };
            tokio::spawn(serve(stream, Arc::new(client), routes));
        }
    }
}

/// Whatever fails here, the client sees its connection close.
async fn serve(mut stream: Box<dyn Stream>, client: Arc<Client>, routes: Router) {
    if let Some(tls) = &client.door.tls {
        let Ok(Ok(secure)) = timeout(PATIENCE, tls.accept(stream)).await else { return };
        stream = Box::new(secure);
    }
    let (mut closing, routes) = (client.door.closing.subscribe(), TowerToHyperService::new(routes));
    let reader = Arc::clone(&client);
    let io = TokioIo::new(Impatient::new(stream, move || reader.is_streaming.load(Ordering::Relaxed)));
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(Arc::clone(&client));
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_header_size(MAX_HEAD);
    let mut connection = std::pin::pin!(http.serve_connection(io, service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

fn no_room() -> Router {
    Router::new().fallback(async || {
        let why = "the switch is already serving as many clients as it can";
        ([(header::CONNECTION, "close")], Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why))
    })
}
