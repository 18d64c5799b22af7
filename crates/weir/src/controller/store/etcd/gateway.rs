//! Calls to the JSON gateway of whichever member of etcd answers.
//!
//! A call goes to the member that answered last. If that fails or is slow, the next is asked too, and the first answer
//! counts. So a member that has vanished costs one short wait, and one that is merely slow is not given up on.

use std::path::Path;
use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;
use weir_openflow::printable;
use weir_wire::locks::lock;

use crate::pem;

const PORT: u16 = 2379;
const MAX_ANSWER: usize = 256 << 20;
const MAX_IDLE: usize = 4;

#[derive(Clone)]
pub struct Endpoint {
    url: String,
    is_secure: bool,
    host: String,
    port: u16,
}

#[derive(Clone, Copy)]
pub struct Pace {
    /// Before the next member is asked too.
    stagger: Duration,
    limit: Duration,
}

impl Pace {
    pub const QUICK: Self = Self { stagger: Duration::from_millis(150), limit: Duration::from_millis(1200) };
    /// For what may be large.
    pub const STEADY: Self = Self { stagger: Duration::from_millis(400), limit: Duration::from_secs(4) };
}

pub struct Gateway {
    members: Vec<Arc<Member>>,
    preferred: AtomicUsize,
    /// Whichever threads are calling drive it.
    runtime: Runtime,
}

struct Member {
    endpoint: Endpoint,
    tls: Option<TlsConnector>,
    idle: Mutex<Vec<Sender>>,
}

type Sender = SendRequest<Full<Bytes>>;

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |uri: Uri| {
            let is_secure = ["http", "https"].iter().position(|&scheme| uri.scheme_str() == Some(scheme))? == 1;
            let (authority, host) = (uri.authority()?, uri.host()?);
            let port = if authority == host { PORT } else { uri.port_u16()? };
            let is_bare = uri.path() == "/" && uri.query().is_none() && !text.contains('@');
            is_bare.then(|| Self { url: text.into(), is_secure, host: host.trim_matches(['[', ']']).into(), port })
        };
        text.parse().ok().and_then(read).ok_or("expected a URL such as https://10.0.0.1:2379")
    }
}

impl Gateway {
    pub fn new(endpoints: &[Endpoint], ca: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Self> {
        if let Some(odd) = endpoints.iter().find(|endpoint| endpoint.is_secure != ca.is_some()) {
            bail!(
                "--etcd {} {}",
                odd.url,
                if odd.is_secure { "needs --etcd-ca" } else { "would not use --etcd-ca: write https" }
            );
        }
        let tls = ca.map(|ca| connector(ca, identity)).transpose()?;
        let member =
            |endpoint: &Endpoint| Member { endpoint: endpoint.clone(), tls: tls.clone(), idle: Mutex::default() };
        let runtime = Builder::new_current_thread().enable_all().thread_name("weir-etcd").build()?;
        Ok(Self { members: endpoints.iter().map(member).map(Arc::new).collect(), preferred: 0.into(), runtime })
    }

    /// `path` is below `/v3/`. Several members may carry the request out.
    pub fn call(&self, path: &'static str, request: &Value, pace: Pace) -> Result<Value> {
        let (body, first) = (Bytes::from(request.to_string()), self.preferred.load(Ordering::Relaxed));
        let mut unasked = (0..self.members.len()).map(|nth| (first + nth) % self.members.len());
        let answer = self.runtime.block_on(async {
            let (end, mut asked, mut failures) =
                (Instant::now() + pace.limit, JoinSet::new(), vec![None; self.members.len()]);
            while Instant::now() < end {
                if let Some(at) = unasked.next() {
                    let (member, body) = (Arc::clone(&self.members[at]), body.clone());
                    asked.spawn(async move { (at, member.post(path, body).await) });
                }
                match timeout_at(end.min(Instant::now() + pace.stagger), asked.join_next()).await {
                    Ok(Some(Ok((at, Ok(answer))))) => {
                        self.preferred.store(at, Ordering::Relaxed);
                        return Ok(answer);
                    }
                    Ok(Some(Ok((at, Err(error))))) => failures[at] = Some(format!("{error:#}")),
                    Ok(None) => break,
                    _ => {}
                }
            }
            let words = |(member, failure): (&Arc<Member>, Option<String>)| {
                format!("etcd at {}: {}", member.endpoint.url, failure.as_deref().unwrap_or("no answer in time"))
            };
            Err(anyhow!(Vec::from_iter(self.members.iter().zip(failures).map(words)).join("; ")))
        })?;
        serde_json::from_slice(&answer).context("cannot read etcd's answer")
    }
}

impl Member {
    async fn post(&self, path: &str, body: Bytes) -> Result<Bytes> {
        let request = || {
            // A member without a leader then says so at once.
            let head = Request::post(format!("/v3/{path}")).header("grpc-metadata-hasleader", "true");
            head.header(header::HOST, "localhost").body(Full::new(body.clone()))
        };
        let idle = || lock(&self.idle);
        let (sender, response) = loop {
            let kept = idle().pop();
            let (is_new, mut sender) = match kept {
                Some(sender) => (false, sender),
                None => (true, self.connect().await?),
            };
            let response = match sender.ready().await {
                Ok(()) => sender.send_request(request()?).await,
                Err(error) => Err(error),
            };
            if is_new || response.is_ok() {
                break (sender, response?);
            }
        };
        let status = response.status();
        let answer = Limited::new(response.into_body(), MAX_ANSWER).collect().await.map_err(|error| anyhow!(error))?;
        let (answer, mut idle) = (answer.to_bytes(), idle());
        if idle.len() < MAX_IDLE {
            idle.push(sender);
        }
        // A renewal is a stream, whose errors come after its status.
        if status.is_success() && !answer.starts_with(br#"{"error""#) {
            return Ok(answer);
        }
        let said: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let message = said["message"].as_str().or(said["error"]["message"].as_str());
        ensure!(
            message.is_some() || status != StatusCode::NOT_FOUND,
            "it has no JSON gateway: set enable-grpc-gateway"
        );
        bail!(message.map_or_else(|| format!("it has answered {status}"), printable))
    }

    async fn connect(&self) -> Result<Sender> {
        let Endpoint { host, port, .. } = &self.endpoint;
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => begin(tls.connect(ServerName::try_from(host.clone())?, stream).await?).await,
            None => begin(stream).await,
        }
    }
}

async fn begin(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Sender> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

fn connector(ca: &Path, identity: Option<(&Path, &Path)>) -> Result<TlsConnector> {
    let config = ClientConfig::builder_with_provider(pem::provider()).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(pem::authorities(ca)?);
    let config = match identity {
        Some((chain, key)) => config.with_client_cert_resolver(pem::identity(chain, key)?),
        None => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}
