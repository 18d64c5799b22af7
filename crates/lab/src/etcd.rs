//! A private etcd.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Lab, Namespace, Process, wait_until};

pub struct Etcd {
    pub members: Vec<EtcdMember>,
}

pub struct EtcdMember {
    pub process: Process,
    /// Where clients reach it.
    pub address: SocketAddr,
    namespace: Namespace,
}

impl Etcd {
    /// A cluster on the loopback of the lab's switch, once it takes writes. `options` are further ones of `etcd`.
    pub fn on_loopback(lab: &Lab, members: u8, options: &str) -> Result<Self> {
        let seats = Vec::from_iter((1..=members).map(|nth| (&lab.switch, Ipv4Addr::new(127, 0, 1, nth).into())));
        let etcd = Self::spawn(lab, &seats, options)?;
        etcd.wait_for_quorum()?;
        Ok(etcd)
    }

    /// A member at each address, with its data in the lab's directory. It does not wait for them.
    pub fn spawn(lab: &Lab, seats: &[(&Namespace, IpAddr)], options: &str) -> Result<Self> {
        let url = |address, port| format!("http://{}", SocketAddr::new(address, port));
        let peers = seats.iter().zip(1..).map(|(&(_, address), nth)| format!("etcd{nth}={}", url(address, 2380)));
        let peers = Vec::from_iter(peers).join(",");
        let start = |(&(namespace, address), nth): (&(&Namespace, IpAddr), u32)| {
            let (client, peer) = (url(address, 2379), url(address, 2380));
            let line = format!(
                "--name etcd{nth} --data-dir etcd{nth} --initial-cluster {peers} --listen-peer-urls {peer} \
                 --initial-advertise-peer-urls {peer} --listen-client-urls {client} --advertise-client-urls {client} {options}"
            );
            let mut command = namespace.command("etcd");
            // It would send what is for its own gateway to a proxy that the environment names.
            command
                .args(line.split_whitespace())
                .current_dir(lab.directory())
                .env("NO_PROXY", "*")
                .env("no_proxy", "*");
            let (process, namespace) = (Process::spawn(command)?, namespace.clone());
            Ok(EtcdMember { process, address: SocketAddr::new(address, 2379), namespace })
        };
        Ok(Self { members: seats.iter().zip(1..).map(start).collect::<Result<_>>()? })
    }

    pub fn wait_for_quorum(&self) -> Result<()> {
        wait_until("every member of etcd takes writes", || self.members.iter().all(EtcdMember::takes_a_write))
    }

    /// As `--etcd` takes them.
    pub fn urls(&self) -> String {
        Vec::from_iter(self.members.iter().map(|member| format!("http://{}", member.address))).join(",")
    }
}

impl EtcdMember {
    /// Asks its JSON gateway, at a path such as `maintenance/status`, and waits for a second at most.
    pub fn ask(&self, path: &str, body: &Value) -> Result<Value> {
        const TIME: Duration = Duration::from_secs(1);
        let mut stream = self.namespace.enter(|| TcpStream::connect_timeout(&self.address, TIME))??;
        let (body, mut answer) = (body.to_string(), String::new());
        stream.set_read_timeout(Some(TIME))?;
        let head = format!("POST /v3/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all((head + &body).as_bytes())?;
        stream.read_to_string(&mut answer)?;
        Ok(serde_json::from_str(answer.split_once("\r\n\r\n").context("etcd has given no answer")?.1)?)
    }

    pub fn takes_a_write(&self) -> bool {
        // "lab", in Base64.
        self.ask("kv/put", &json!({"key": "bGFi", "value": "bGFi"})).is_ok_and(|answer| answer.get("header").is_some())
    }
}
