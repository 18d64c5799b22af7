//! The HTTP API as curl sees it: its description, its errors, its tokens, TLS, and the metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_lab::{Lab, Process, assert_says, needs_root, output_of, wait_until};

use crate::control::open_connections;
use crate::schema::fits;
use crate::{NORMAL, TWO_PORTS, silent_hosts, start};

const ON_TCP: &str = "http://127.0.0.1:8080";
const ALARMING: &str = "udp,actions=sec_vscan(ports=2,time=60),ct(commit),mod_dl_src:02:00:00:00:00:09,output:2";

pub struct Answer {
    pub status: u16,
    head: String,
    body: String,
}

impl Answer {
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| format!("not JSON: {}", self.body))
    }
}

/// That of the lab's unnamed switch.
pub fn socket(lab: &Lab) -> Result<PathBuf> {
    Ok(lab.directory().join(format!("netns-{}.sock", fs::metadata(lab.switch.path())?.ino())))
}

/// `line` is split at spaces, and `more` is not.
fn curl(lab: &Lab, line: &str, more: &[&str]) -> Result<Answer> {
    let mut command = lab.switch.curl();
    command.arg("-i").args(line.split(' ')).args(more);
    let output = output_of(command.current_dir(lab.directory()))?;
    let (head, body) = output.split_once("\r\n\r\n").context("no answer")?;
    Ok(Answer { status: head[9..12].parse()?, head: head.into(), body: body.into() })
}

/// Asks on the socket, with a request such as `PUT /v1/ports/1 {}`.
pub fn call(lab: &Lab, request: &str) -> Result<Answer> {
    let words: Vec<_> = request.splitn(3, ' ').collect();
    let body = words.get(2).map_or(vec![], |body| vec!["-d", body]);
    curl(lab, &format!("-X {} --unix-socket {} http://localhost{}", words[0], socket(lab)?.display(), words[1]), &body)
}

/// The samples as Prometheus's own Python parser reads them, by names such as `weir_reloads_total outcome=refused`.
pub fn metrics(lab: &Lab) -> Result<BTreeMap<String, f64>> {
    const PARSE: &str = "import json
from prometheus_client.openmetrics.parser import text_string_to_metric_families as families
samples = [s for family in families(open('metrics.txt').read()) for s in family.samples]
print(json.dumps({' '.join([s.name, *map('='.join, s.labels.items())]): s.value for s in samples}))";
    lab.write("metrics.txt", call(lab, "GET /metrics")?.body)?;
    let mut python = std::process::Command::new("/usr/bin/python3");
    Ok(serde_json::from_str(&output_of(python.args(["-c", PARSE]).current_dir(lab.directory()))?)?)
}

fn bearer(lab: &Lab, file: impl AsRef<Path>) -> Result<String> {
    Ok(format!("Authorization: Bearer {}", fs::read_to_string(lab.directory().join(file))?.trim()))
}

fn write_with_mode(lab: &Lab, file: &str, text: &str, mode: u32) -> Result<()> {
    lab.write(file, text)?;
    Ok(fs::set_permissions(lab.directory().join(file), Permissions::from_mode(mode))?)
}

/// Each as its method, its path and what is said of it.
fn operations(description: &Value) -> Vec<(String, &String, &Value)> {
    let paths = description["paths"].as_object().into_iter().flatten();
    let methods = paths.flat_map(|(path, item)| item.as_object().into_iter().flatten().map(move |one| (path, one)));
    methods.map(|(path, (method, operation))| (method.to_uppercase(), path, operation)).collect()
}

#[test]
fn real_answers_fit_the_description() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let mut weir = start(&lab, ALARMING, &format!("{TWO_PORTS} --events eve.json"))?;
    open_connections(&weir, &client, &server, 5)?;
    wait_until("an alert is listed", || call(&lab, "GET /v1/alerts").is_ok_and(|it| it.body.contains("sec_vscan")))?;
    let description = call(&lab, "GET /v1/openapi.json")?.json()?;
    let mut operations = operations(&description);
    let documented = include_str!("../../docs/api.md");
    operations.iter().for_each(|(method, path, _)| assert_says(documented, &format!("| `{method} {path}` |")));
    for (request, status) in [
        ("GET /v1/openapi.json", 200),
        ("GET /v1/status?rules=true", 200),
        ("GET /v1/status?rule=true", 400),
        ("GET /v1/connections?host=198.18.0.0/24&proto=udp", 200),
        ("GET /v1/connections?host=nobody", 400),
        ("GET /v1/connections?cursor=next", 400),
        ("GET /v1/connections?cursor=ffffffffff", 200),
        ("GET /v1/wan", 404),
        ("GET /v1/identities", 200),
        ("GET /v1/history", 200),
        ("GET /v1/why?client=198.18.0.1&server=198.18.0.2&service=udp", 200),
        ("GET /v1/why?client=198.18.0.1&server=::2", 400),
        ("GET /v1/conversations?seconds=60", 200),
        ("GET /v1/conversations?seconds=-1", 400),
        ("GET /v1/detectors", 200),
        ("GET /v1/quarantine", 200),
        ("DELETE /v1/quarantine/nobody", 400),
        ("DELETE /v1/quarantine/fd00::9", 404),
        ("GET /v1/learn?since=3600", 200),
        ("GET /v1/learn?since=ever", 400),
        ("GET /v1/alerts?limit=1", 200),
        ("GET /v1/events?type=alarm", 400),
        ("GET /v1/capture?count=0", 400),
        ("GET /v1/capture?filter=port", 400),
        ("GET /v1/capture?duration=0", 400),
        ("GET /metrics", 200),
        (r#"POST /v1/trace {"packet":"udp","payload":"aGk="}"#, 200),
        (r#"POST /v1/trace {"packet":"arp"}"#, 200),
        (r#"POST /v1/trace {"packet":"upd"}"#, 400),
        ("POST /v1/reload", 200),
        ("POST /v1/reload?confirm=60", 400),
        (r#"POST /v1/stop {"confirm":60}"#, 400),
        (r#"POST /v1/reload {"confirm":0}"#, 400),
        (r#"POST /v1/reload {"confirmed":60}"#, 400),
        (r#"POST /v1/reload {"confirm":600}"#, 200),
        ("GET /v1/status", 200),
        ("POST /v1/confirm", 200),
        ("POST /v1/confirm", 409),
        (r#"PUT /v1/ports/2 {"interface":"tap:new"}"#, 409),
        (r#"PUT /v1/ports/0 {"interface":"tap:new"}"#, 400),
        (r#"PUT /v1/ports/3 {"interface":"absent"}"#, 422),
        (r#"PUT /v1/ports/LOCAL {"interface":"tap:new"}"#, 200),
        (r#"PUT /v1/ports/LOCAL/queues {"rate":1000000,"queues":[{"queue":1,"min":8000}]}"#, 200),
        (r#"PUT /v1/ports/LOCAL/queues {"rate":1000000,"queues":[{"queue":1,"min":2000000}]}"#, 400),
        ("GET /v1/status", 200),
        ("DELETE /v1/ports/2/queues", 200),
        ("DELETE /v1/ports/3/queues", 404),
        ("DELETE /v1/ports/LOCAL", 200),
        ("DELETE /v1/ports/3", 404),
        ("POST /v1/stop", 202),
    ] {
        let (answer, words) = (call(&lab, request)?, request.splitn(3, ' ').collect::<Vec<_>>());
        assert_eq!(answer.status, status, "{request}: {}", answer.body);
        let is_it = |(method, path, _): &&mut (String, &String, _)| {
            let (start, end) = path
                .split_once('{')
                .map_or((path.as_str(), ""), |(start, rest)| (start, rest.split_once('}').unwrap_or_default().1));
            let rest = words[1].strip_prefix(start).filter(|_| *method == words[0]);
            rest.is_some_and(|rest| &rest[rest.find('/').unwrap_or(rest.len())..] == end || rest.starts_with('?'))
        };
        let (_, _, operation) =
            operations.iter_mut().find(is_it).with_context(|| format!("{request} is not described"))?;
        let response = &operation["responses"][if status < 400 { status.to_string() } else { "default".into() }];
        assert!(response.is_object(), "{request}");
        let Some((kind, content)) = response["content"].as_object().and_then(|kinds| kinds.iter().next()) else {
            assert_eq!(answer.body, "", "{request}");
            continue;
        };
        assert_says(&answer.head, &format!("content-type: {kind}"));
        let value = if kind == "application/json" { answer.json()? } else { answer.body.into() };
        fits(&description, &content["schema"], &value).context(request)?;
        if let (Some(body), 200) = (words.get(2), status) {
            let schema = &operation["requestBody"]["content"]["application/json"]["schema"];
            fits(&description, schema, &serde_json::from_str(body)?).context(request)?;
        }
    }
    assert!(weir.process.wait()?.success());
    let failure = json!({"$ref": "#/components/schemas/Failure"});
    for wrong in [json!({}), json!({"error": 1}), json!({"error": "", "more": 1})] {
        assert!(fits(&description, &failure, &wrong).is_err(), "{wrong}");
    }
    Ok(())
}

#[test]
fn on_tcp_every_route_needs_the_token_that_its_description_names() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let weir = start(&lab, NORMAL, "--api 8080 --api [::1]:8081 --api-admin-token admin")?;
    let (reader, admin) = (bearer(&lab, socket(&lab)?.with_extension("read-token"))?, bearer(&lab, "admin")?);
    assert_eq!(fs::metadata(lab.directory().join("admin"))?.permissions().mode() & 0o777, 0o600);
    assert!(!weir.process.output().contains(&admin[22..]));
    let description = curl(&lab, "http://[::1]:8081/v1/openapi.json", &["-H", &reader])?.json()?;
    let mut for_admins = BTreeSet::new();
    for (method, path, operation) in operations(&description) {
        let line = format!("-X {method} {ON_TCP}{}", path.replace("{port}", "1"));
        assert_eq!(curl(&lab, &line, &[])?.status, 401, "{line}");
        if operation["security"] == json!([{"token": ["admin"]}]) {
            assert_eq!(curl(&lab, &line, &["-H", &reader])?.status, 403, "{line}");
            for_admins.insert(path.as_str());
        }
    }
    assert!(
        for_admins.is_superset(&["/v1/capture", "/v1/confirm", "/v1/ports/{port}", "/v1/reload", "/v1/stop"].into())
    );
    let (status, reload) = (format!("{ON_TCP}/v1/status"), format!("-X POST {ON_TCP}/v1/reload"));
    for (line, headers, expected) in [
        (&status, &[&*reader][..], 200),
        (&status, &[&admin], 200),
        (&reload, &[&admin], 200),
        (&status, &[&reader[..reader.len() - 1]], 401),
        (&status, &[&reader.replace("Bearer", "Basic")], 401),
        (&status, &[&reader, "Host: localhost:8080", "Origin: http://localhost:8080"], 200),
        (&status, &[&reader, "Host: rebound.example:8080"], 403),
        (&reload, &[&admin, "Origin: http://other.example"], 403),
        (&format!("{ON_TCP}/v1/reload"), &[&admin], 405),
        (&format!("{ON_TCP}/v2/status"), &[&admin], 404),
    ] {
        let answer = curl(&lab, line, &headers.iter().flat_map(|header| ["-H", header]).collect::<Vec<_>>())?;
        assert_eq!(
            (answer.status, answer.json()?["error"].is_string()),
            (expected, expected != 200),
            "{line} {headers:?}"
        );
        assert_says(&answer.head, "x-content-type-options: nosniff");
        assert!(!answer.head.contains("access-control"));
    }
    assert_eq!(weir.ask("status")?["reloads"]["applied"], 1);
    Ok(())
}

#[test]
fn beyond_loopback_it_speaks_tls_or_does_not_start() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    for name in ["one", "other"] {
        let line = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=edge.example -keyout {name}.key -out {name}.pem"
        );
        output_of(std::process::Command::new("openssl").args(line.split(' ')).current_dir(lab.directory()))?;
    }
    let strong = "Zk3u1XqvT9bW0c7LrA5yHd2Ng8Ms6JeP";
    write_with_mode(&lab, "mine", &format!("{strong}\r\n"), 0o640)?;
    let weir = start(&lab, NORMAL, "--api 0.0.0.0:8443 --api-cert one.pem --api-key one.key --api-read-token mine")?;
    let secure = "--cacert one.pem --resolve edge.example:8443:127.0.0.1 https://edge.example:8443/v1/status";
    assert_eq!(curl(&lab, secure, &["-H", &bearer(&lab, "mine")?])?.json()?["pid"], weir.process.id());
    assert_eq!(curl(&lab, secure, &[])?.status, 401);
    assert!(curl(&lab, "http://127.0.0.1:8443/v1/status", &[]).is_err());

    write_with_mode(&lab, "open", strong, 0o644)?;
    write_with_mode(&lab, "short", &strong[1..], 0o600)?;
    write_with_mode(&lab, "dull", &"ab".repeat(20), 0o600)?;
    for (arguments, why) in [
        ("0.0.0.0:9000", "beyond loopback, so it needs TLS"),
        ("[::]:9000", "beyond loopback, so it needs TLS"),
        ("edge.example:9000", "expected a port, or an address"),
        (":8443", "cannot listen on 127.0.0.1:8443"),
        ("9000 --api-read-token open", "other users can read"),
        ("9000 --api-read-token short", "32 to 512 random characters"),
        ("9000 --api-admin-token dull", "32 to 512 random characters"),
        ("9000 --api-read-token mine --api-admin-token mine", "are the same"),
        ("9000 --api-cert one.pem", "--api-key"),
        ("9000 --api-cert one.pem --api-key other.key", "with the certificate in \"one.pem\""),
        ("9000 --api-cert one.pem --api-key open", "other users can read"),
        ("9000 --api-cert one.key --api-key one.key", "it has none in PEM"),
    ] {
        assert_says(&weir.refusal(&format!("run --name second --api {arguments}"))?, why);
    }
    Ok(())
}

#[test]
fn a_crowd_on_tcp_and_a_slow_reload_keep_no_command_out() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let weir = start(&lab, NORMAL, "--api 8080")?;
    let flows = lab.directory().join("test.flows");
    fs::remove_file(&flows)?;
    output_of(std::process::Command::new("mkfifo").arg(&flows))?;
    let mut reload = Process::spawn(weir.command("reload"))?;
    let mut pipe = fs::File::options().write(true).open(flows)?;
    // Silent clients are let go after some seconds, so a very slow machine may need another crowd.
    let is_turned_away = || {
        let crowd = lab
            .switch
            .enter(|| (0..33).map(|_| TcpStream::connect("127.0.0.1:8080")).collect::<Result<Vec<_>, _>>())??;
        weir.text("status")?;
        let (mut last, mut answer) = (&crowd[32], String::new());
        last.write_all(b"GET /v1/status HTTP/1.1\r\n\r\n")?;
        last.read_to_string(&mut answer)?;
        anyhow::Ok(answer.starts_with("HTTP/1.1 503") && answer.contains("as many clients"))
    };
    wait_until("a client is turned away", || is_turned_away().unwrap_or(false))?;
    pipe.write_all(NORMAL.as_bytes())?;
    drop(pipe);
    assert!(reload.wait()?.success(), "{}", reload.output());
    Ok(())
}

#[test]
fn a_client_that_stops_reading_is_let_go() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let rules: String = (0..10_000).map(|port| format!("tcp,tp_dst={port},actions=drop\n")).collect();
    let _weir = start(&lab, &rules, "")?;
    let mut stream = UnixStream::connect(socket(&lab)?)?;
    stream.write_all(b"GET /v1/status?rules=true HTTP/1.1\r\n\r\n")?;
    stream.set_nonblocking(true)?;
    wait_until("the switch hangs up", || {
        stream.write(b"\r\n").is_err_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe)
    })
}

#[test]
fn a_real_parser_finds_the_counts_in_the_metrics() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let flows = format!("udp,tp_dst=5,priority=40000,actions=ct(commit)\n{ALARMING}");
    let weir = start(&lab, &flows, &format!("{TWO_PORTS} --port 3=tap:a\"b\\c"))?;
    open_connections(&weir, &client, &server, 5)?;
    lab.write("test.flows", "nonsense")?;
    assert_eq!(call(&lab, "POST /v1/reload")?.status, 422);
    let metrics = metrics(&lab)?;
    for (sample, value) in [
        ("forwarded_packets_total tier=engine", 4),
        ("forwarded_packets_total tier=kernel", 0),
        ("dropped_packets_total reason=rule", 1),
        ("port_received_packets_total port=1 interface=p1", 5),
        ("port_sent_packets_total port=2 interface=p2", 4),
        ("port_up port=3 interface=a\"b\\c", 1),
        ("opened_connections_total", 5),
        ("alerts_total", 2),
        ("reloads_total outcome=refused", 1),
        ("reload_failed", 1),
        ("lost_events_total sink=file", 0),
    ] {
        assert_eq!(metrics.get(&format!("weir_{sample}")), Some(&value.into()), "{sample} in {metrics:#?}");
    }
    let documented = include_str!("../../docs/api.md");
    metrics
        .keys()
        .for_each(|sample| assert_says(documented, &format!("`{}`", &sample.split(' ').next().unwrap()[5..])));
    Ok(())
}
