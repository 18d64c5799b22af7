//! A command's end of the API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, header};
use hyper_util::rt::TokioIo;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Runtime};

use super::{Failure, Instance, UNMET};
use crate::load::Unmet;

/// Long enough to compile the largest rule set on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(300);

/// The body of an answer, piece by piece as it arrives.
pub struct Answer {
    body: Incoming,
    runtime: Runtime,
}

/// The answer of a switch, or of a controller, which has `switches`.
pub enum Either<S, C> {
    Switch(S),
    Controller(C),
}

impl<'de, S: DeserializeOwned, C: DeserializeOwned> Deserialize<'de> for Either<S, C> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Shape {
            switches: Option<IgnoredAny>,
        }
        // As bytes, like every other answer: a parser for strings would be compiled a second time.
        let text = <&RawValue>::deserialize(input)?.get().as_bytes();
        let parsed = serde_json::from_slice(text).and_then(|Shape { switches }| match switches {
            Some(_) => serde_json::from_slice(text).map(Self::Controller),
            None => serde_json::from_slice(text).map(Self::Switch),
        });
        parsed.map_err(serde::de::Error::custom)
    }
}

/// A query or a body of `()` is none. An answer that is a failure becomes an error with its words.
impl Instance {
    pub fn get<T: DeserializeOwned>(&self, path: &str, query: impl Serialize) -> Result<T> {
        self.follow(path, query)?.parse()
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: impl Serialize) -> Result<T> {
        self.send(Method::POST, path, body)
    }

    pub fn send<T: DeserializeOwned>(&self, method: Method, path: &str, body: impl Serialize) -> Result<T> {
        let body = Some(serde_json::to_vec(&body)?).filter(|body| body != b"null");
        self.request(method, path, body.unwrap_or_default())?.parse()
    }

    /// For an answer that may never end.
    pub fn follow(&self, path: &str, query: impl Serialize) -> Result<Answer> {
        self.request(Method::GET, &format!("{path}?{}", serde_urlencoded::to_string(query)?), Vec::new())
    }

    fn request(&self, method: Method, target: &str, body: Vec<u8>) -> Result<Answer> {
        let request = Request::builder().method(method).uri(target).header(header::HOST, "localhost");
        let request = request.body(Full::new(Bytes::from(body)))?;
        let (stream, runtime) = (self.connect()?, Builder::new_current_thread().enable_all().build()?);
        stream.set_nonblocking(true)?;
        let response = runtime.block_on(async {
            let io = TokioIo::new(UnixStream::from_std(stream)?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await?;
            tokio::spawn(connection);
            match tokio::time::timeout(TIMEOUT, sender.send_request(request)).await {
                Err(_) => bail!("the switch did not answer in {} seconds", TIMEOUT.as_secs()),
                Ok(Err(error)) if error.is_parse() => {
                    bail!("the switch is of an earlier version: end it with SIGTERM, and run it again")
                }
                Ok(response) => response.context("the switch did not answer"),
            }
        })?;
        let (status, answer) = (response.status(), Answer { body: response.into_body(), runtime });
        if status.is_success() {
            return Ok(answer);
        }
        let failure: Failure = answer.parse().map_err(|_| anyhow!("the switch answered {status}"))?;
        Err(if status == UNMET { Unmet(failure.error).into() } else { anyhow!(failure.error) })
    }
}

impl Answer {
    fn parse<T: DeserializeOwned>(self) -> Result<T> {
        let text = self.collect::<Result<Vec<_>>>()?.concat();
        serde_json::from_slice(if text.is_empty() { b"null" } else { &text }).context("cannot read the switch's answer")
    }
}

impl Iterator for Answer {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Result<Bytes>> {
        let frame = self.runtime.block_on(self.body.frame())?;
        Some(frame.map(|frame| frame.into_data().unwrap_or_default()).context("the switch broke off its answer"))
    }
}
