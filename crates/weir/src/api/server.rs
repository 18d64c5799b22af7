//! Accepts clients, and serves a bounded number of them.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use signal_hook::iterator::Handle;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::call::Refusal;
use super::patience::{Impatient, PATIENCE};
use super::routes;
use crate::daemon::Daemon;

const MAX_CLIENTS: usize = 64;
/// So many more are told that there is no room. Any beyond those are hung up on.
const MAX_TURNED_AWAY: usize = 16;
const MAX_HEAD: usize = 16 << 10;
/// How long a switch that has ended waits for its last answers to be taken.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Server {
    runtime: Arc<Runtime>,
    unix: Option<UnixListener>,
    /// Each connection holds a receiver.
    closing: watch::Sender<bool>,
}

/// A way in, with seats of its own.
pub struct Door {
    pub daemon: Arc<Daemon>,
    /// Closing these signals stops the switch.
    pub endings: Handle,
    routes: Router,
    seats: Arc<Semaphore>,
    standing_room: Arc<Semaphore>,
    closing: watch::Sender<bool>,
}

/// One connection.
pub struct Client {
    pub door: Arc<Door>,
    _seat: OwnedSemaphorePermit,
}

impl Server {
    /// Clients wait until it is started.
    pub fn new(unix: std::os::unix::net::UnixListener) -> Result<Self> {
        let runtime = Arc::new(Builder::new_current_thread().enable_all().thread_name("weir-call").build()?);
        let _inside = runtime.enter();
        unix.set_nonblocking(true)?;
        let unix = Some(UnixListener::from_std(unix)?);
        Ok(Self { runtime: Arc::clone(&runtime), unix, closing: watch::Sender::new(false) })
    }

    /// Serves in the background until the process ends.
    pub fn start(&mut self, daemon: &Arc<Daemon>, endings: Handle) -> Result<()> {
        let door = Arc::new(Door {
            daemon: Arc::clone(daemon),
            endings,
            routes: routes::router(),
            seats: Arc::new(Semaphore::new(MAX_CLIENTS)),
            standing_room: Arc::new(Semaphore::new(MAX_TURNED_AWAY)),
            closing: self.closing.clone(),
        });
        self.unix.take().map(|unix| self.runtime.spawn(accept_unix(unix, door)));
        let runtime = Arc::clone(&self.runtime);
        let serve = move || runtime.block_on(std::future::pending::<()>());
        thread::Builder::new().name("weir-api".into()).spawn(serve).context("cannot start the API's thread")?;
        Ok(())
    }

    /// Lets the answers that are under way finish.
    pub fn close(&self) {
        self.closing.send_replace(true);
        self.runtime.block_on(async { drop(tokio::time::timeout(FAREWELL, self.closing.closed()).await) });
    }
}

async fn accept_unix(listener: UnixListener, door: Arc<Door>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = tokio::spawn(serve(stream, Arc::clone(&door))),
            // Out of descriptors or memory: trying again at once would only spin.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, door: Arc<Door>) {
    let take = |seats: &Arc<Semaphore>| Arc::clone(seats).try_acquire_owned().ok();
    let seated = take(&door.seats).map(|seat| (seat, door.routes.clone()));
    let Some((seat, routes)) = seated.or_else(|| Some((take(&door.standing_room)?, no_room()))) else { return };
    let mut closing = door.closing.subscribe();
    let (client, routes) = (Arc::new(Client { door, _seat: seat }), TowerToHyperService::new(routes));
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(Arc::clone(&client));
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_header_size(MAX_HEAD);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(Impatient::new(io, || false)), service));
    // Whatever fails, the client sees its connection close.
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

fn no_room() -> Router {
    Router::new().fallback(async || {
        let why = format!("the switch is already serving {MAX_CLIENTS} clients");
        ([(header::CONNECTION, "close")], Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why))
    })
}
