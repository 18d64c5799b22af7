//! The bytes of weir's OpenFlow extensions. No two fields have the same value, so that none can trade places.

use weir_engine::security::Files;
use weir_openflow::message::numbers::topic;
use weir_openflow::message::*;
use weir_openflow::parse_flows;

use super::hold;

/// With each of weir's match fields, and each action that only it has.
const FLOWS: &[&str] = &[
    "tcp,actions=sec_vscan(ports=100,time=5,by=src,id=7,policy=redirect:3)",
    "ip,actions=sec_dos(pps=10),sec_anomaly(delta=50),sec_hscan(hosts=9,time=2),sec_session(invalid=4,time=3),sec_quarantine()",
    "tcp,app=tls,host=*.example.org,actions=verdict(deny,rule=no%20web,reason=spoofed),reject",
    "out_port=5,minute_of_week=0x100/0x3f00,actions=set_field:6->out_port,clock(zone=UTC),set_chain(9,reverse)",
    "arp,actions=learn_neighbour(domain=2),answer_neighbour(mac=2:0:0:0:0:1,router),normal(table=1,domain=3)",
    "tcp,actions=ct(commit,tentative,one_way),tcp_option(30->reg1[0]),ct_end,next_hop(mac=2:0:0:0:0:1,table=4,routed)",
    "tcp,actions=ct(commit,table=2,balance(backend=10.0.0.2:8080*3,backend=10.0.0.3:8080))",
    "icmp,actions=answer_echo,route(from=10.0.0.1,mtu=1400,mss_mtu=1300),choose_link(hash=3*2+4)",
];

/// Each by itself, so that a further one is an addition.
fn properties() -> Vec<(&'static str, Particulars)> {
    macro_rules! each {
        ($($field:ident: $value:expr,)*) => {{
            // This does not compile unless all are listed.
            let all = Particulars { $($field: Some($value),)* };
            vec![$((stringify!($field), Particulars { $field: all.$field, ..Particulars::default() }),)*]
        }};
    }
    each! {
        detector: "sec_vscan".into(),
        cluster: 0x0102_0304,
        signature: "vertical scan".into(),
        category: "Scan".into(),
        source: [10, 0, 0, 9].into(),
        destination: [0xfd00, 0, 0, 0, 0, 0, 0, 1].into(),
        protocol: 6,
        source_port: 40_000,
        destination_port: 443,
        flow_id: 0x0102_0304_0506_0708,
        packet_len: 1514,
        packet: vec![0xaa, 0xbb, 0xcc],
        parameter: "ports".into(),
        redirect_port: 3,
        levels: vec![Level::new(1.5, Some([10, 0, 0, 9].into()), Some(445)), Level::new(1.0, None, None)],
    }
}

fn alert(about: Particulars) -> Body {
    let (dpid, time, cookie, value, count, in_port, gid, signature_id) = (1, 2, 3, Real(4.5), 5, 6, 7, 8);
    let (severity, flags) = (9, Alert::BLOCKED);
    Extension::Alert(Alert { dpid, time, cookie, value, count, in_port, gid, signature_id, severity, flags, about })
        .into()
}

fn clusters() -> Body {
    let (priority, table, by, policy, flags, cookie, threshold, window) =
        (9, 4, 2, 3, ClusterStats::PARTIAL, 5, Real(6.5), 7);
    let about = Particulars { cluster: Some(8), ..Particulars::default() };
    let record = ClusterStats { priority, table, by, policy, flags, cookie, threshold, window, about };
    Body::MultipartReply(Part { more: false, body: Reply::Experimenter(ClusterStats::reply(vec![record])) })
}

#[test]
fn extensions() {
    let subscribe = |topics| Extension::Subscribe(Subscription { topics, max_len: 128, properties: Vec::new() }).into();
    let mut all: Vec<(String, Body)> = vec![
        ("subscribe to alerts".into(), subscribe(topic::ALERTS)),
        ("subscribe to details".into(), subscribe(topic::DETAILS)),
        ("subscribe to notes".into(), subscribe(topic::NOTES)),
        ("alert".into(), alert(Particulars::default())),
        ("detail".into(), Extension::Detail("why".into()).into()),
        ("note".into(), Extension::Note(vec![1, 3, b'0']).into()),
        ("clusters request".into(), Request::Experimenter(ClusterStats::request()).into()),
        ("clusters reply".into(), clusters()),
    ];
    all.extend(properties().into_iter().map(|(name, about)| (format!("alert with {name}"), alert(about))));
    let mut files = Files::new(|_| Err("there are no files".into()));
    for text in FLOWS {
        let entries = parse_flows("flow", text, weir_inspect::ACTIONS, &mut files, &Default::default());
        let entries = entries.unwrap_or_else(|errors| panic!("{errors}"));
        all.push((format!("add {text}"), Body::FlowMod((&entries.rules[0]).into())));
    }
    let fact = |(name, body): (String, Body)| {
        let (message, mut bytes) = (Message::new(0x99, body), Vec::new());
        message.encode(&mut bytes).unwrap();
        assert_eq!(Message::decode(&bytes).unwrap(), message);
        let words = bytes.chunks(8).map(|word| String::from_iter(word.iter().map(|byte| format!("{byte:02x}"))));
        format!("{name}: {}", Vec::from_iter(words).join(" "))
    };
    hold("openflow", all.into_iter().map(fact));
}
