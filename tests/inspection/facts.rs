//! Applications, hosts, classes and names through the real binary: in rules, in events and in traces.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::{Value, json};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};

use crate::desk::Desk;
use crate::messages::{client_hello, dns_answer, dns_query, http_request};

const EXAMPLE: &str = include_str!("../../examples/applications.flows");
const CLASSES: &str = "version 1\nclass chatty after 3 packets:\n    median(size) < 100B\n";

fn client(port: u16) -> SocketAddr {
    ([10, 0, 0, 1], port).into()
}

fn server(port: u16) -> SocketAddr {
    ([10, 0, 0, 2], port).into()
}

/// Five packets: a handshake, a request and its answer.
fn call(port: u16, request: &[u8], answer: &[u8]) -> Vec<Draft> {
    let (up, down) = (Draft::tcp(client(port), server(8000)), Draft::tcp(server(8000), client(port)));
    let sent = up.clone().flags(ACK).seq(1).ack(1);
    let answered = down.clone().flags(ACK).seq(1).ack(1 + request.len() as u32).payload(answer);
    vec![up, down.flags(SYN | ACK).ack(1), sent.clone(), sent.payload(request), answered]
}

/// The resolver at 10.0.0.53 gives the server a name.
fn lookup(name: &str) -> Vec<Draft> {
    let (resolver, address) = (([10, 0, 0, 53], 53).into(), server(0).ip());
    let query = Draft::udp(client(53_000), resolver).payload(&dns_query(name, address));
    vec![query, Draft::udp(resolver, client(53_000)).payload(&dns_answer(name, address))]
}

impl Desk {
    /// Starts with `f.flows` and `c.classes`.
    fn new(flows: &str) -> Self {
        let desk = Self::with("f.flows", flows);
        desk.write("c.classes", CLASSES);
        desk
    }

    /// How many packets a replay drops.
    fn drops(&self, packets: &[Vec<Draft>], options: &str) -> Result<Value> {
        let frames: Vec<_> = packets.iter().flatten().map(Draft::finish).collect();
        Ok(self.replay(&format!("--flows f.flows {options}"), &frames)?.summary["dropped"].take())
    }

    /// The values at some JSON pointers of each event of a type.
    fn fields(&self, kind: &str, pointers: &[&str]) -> Result<Value> {
        let pick = |event: &Value| pointers.iter().map(|at| json!(event.pointer(at))).collect::<Value>();
        Ok(self.events(kind)?.iter().map(pick).collect())
    }
}

#[test]
fn the_example_allows_by_application_and_host_on_any_port() -> Result<()> {
    // In replay every packet comes in at port 1.
    let desk = Desk::new(&EXAMPLE.replace("normal", "2"));
    let calls = [
        call(1, &client_hello("deb.debian.org", 300), b""),
        call(2, &client_hello("debian.org.test", 300), b""),
        call(3, &http_request("deb.debian.org"), b""),
        call(4, &http_request("www.example.org"), b""),
        call(5, &client_hello("tracker.example.org", 300), b""),
    ];
    let dropped = calls.iter().map(|call| desk.drops(std::slice::from_ref(call), "")).collect::<Result<Vec<_>>>()?;
    assert_eq!(dropped, [0, 2, 0, 2, 2]);
    assert_eq!(desk.fields("flow", &["/app_proto", "/weir/host"])?, json!([["tls", "tracker.example.org"]]));
    assert!(desk.fields("flow", &["/weir/ja4"])?[0][0].as_str().is_some_and(|ja4| ja4.starts_with("t12d")));
    Ok(())
}

#[test]
fn names_and_classes_decide_and_are_reported() -> Result<()> {
    let desk = Desk::new("priority=2,server_dns=*.a.test,class=chatty,actions=drop\npriority=1,actions=2");
    let chat = vec![Draft::udp(client(1), server(9)).payload(b"?"); 5];
    let packets = [lookup("www.a.test"), chat];
    assert_eq!(desk.drops(&packets, "--resolver 10.0.0.54 --classes c.classes")?, 0);
    assert_eq!(desk.drops(&packets, "--resolver 10.0.0.53 --classes c.classes")?, 3);
    let flows = desk.fields("flow", &["/weir/host", "/weir/classes", "/weir/server_dns"])?;
    assert_eq!((&flows[0][0], &flows[1]), (&json!("www.a.test"), &json!([null, ["chatty"], ["www.a.test"]])));
    Ok(())
}

#[test]
fn the_depth_is_a_setting() -> Result<()> {
    let desk = Desk::new("app=undecided,actions=2");
    let (hello, mut packets) = (client_hello("a.test", 16_000), call(1, b"", b""));
    let segment = |(data, seq)| Draft::tcp(client(1), server(8000)).flags(ACK).seq(seq).ack(1).payload(data);
    packets.extend(hello.chunks(1000).zip((1..).step_by(1000)).map(segment));
    let dropped = |options| desk.drops(std::slice::from_ref(&packets), options);
    assert_eq!([dropped("")?, dropped("--study-packets 3")?, dropped("--study-bytes 1500")?], [8, 13, 15]);
    assert_eq!(dropped("--study-packets 20 --study-bytes 20000")?, 1);
    assert_eq!(desk.fields("flow", &["/weir/host"])?, json!([["a.test"]]));
    Ok(())
}

#[test]
fn records_are_written_on_request_and_alerts_name_the_application() -> Result<()> {
    let desk = Desk::new("actions=sec_dpi(patterns=words),2");
    desk.write("words", "Teapot\n");
    let web = call(1, &http_request("b.test"), b"HTTP/1.1 418 Teapot\r\nContent-Length: 0\r\n\r\n");
    let packets = [lookup("a.test"), web, call(2, &client_hello("c.test", 300), b"")];
    desk.drops(&packets, "--records dns,http,tls")?;
    let dns = desk.fields("dns", &["/dns/type", "/dns/rrname", "/dns/answers/0/rdata", "/dest_port", "/pcap_cnt"])?;
    assert_eq!(dns, json!([["query", "a.test", null, 53, 1], ["answer", "a.test", "10.0.0.2", 53, 2]]));
    assert_eq!(
        desk.fields("http", &["/http/hostname", "/http/url", "/http/status"])?,
        json!([["b.test", "/index", 418]])
    );
    assert_eq!(desk.fields("tls", &["/tls/sni"])?, json!([["c.test"]]));
    assert_eq!(desk.fields("http", &["/flow_id"])?, desk.fields("alert", &["/flow_id"])?);
    assert_eq!(desk.fields("alert", &["/app_proto"])?, json!([["http"]]));
    desk.drops(&packets, "--records tls")?;
    assert_eq!((desk.fields("dns", &[])?, desk.fields("http", &[])?), (json!([]), json!([])));
    Ok(())
}

#[test]
fn a_trace_is_told_facts_and_shows_them() {
    let desk = Desk::new(EXAMPLE);
    let trace = |facts: &str| desk.weir(&format!("trace --flows f.flows tcp,tp_dst=443,{facts}"));
    let allowed = trace("app=tls,host=Deb.Debian.org").success();
    assert!(allowed.contains("its connection: app=tls,host=deb.debian.org") && allowed.contains("verdict: forwarded"));
    let denied: Value = trace("app=tls,host=a.test --json").success().parse().unwrap();
    assert_eq!(denied["reason"], "rule");
    assert!(
        denied["steps"].as_array().unwrap().contains(&json!({"step": "facts", "app_proto": "tls", "host": "a.test"}))
    );
    assert!(trace("host=*.test").refusal().contains("not a pattern"));
}

#[test]
fn a_class_must_be_defined() {
    let error = Desk::new("class=chaty,actions=2").weir("check f.flows --classes c.classes").refusal();
    assert!(
        error.contains("f.flows:1:7: unknown class `chaty`") && error.contains("did you mean `chatty`?"),
        "{error}"
    );
}
