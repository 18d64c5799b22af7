//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

use weir_engine::{Pipeline, SECOND};

use crate::agent::{PeerKind, model};
use crate::message::{
    Body, ClusterStats, Experimenter, FlowFilter, Hello, Message, Part, Reply, Request, VERSION, frame,
};
use crate::{parse_flows, show_rule};

pub const TARGETS: &[weir_wire::FuzzTarget] =
    &[("openflow_message", message), ("openflow_agent", agent), ("flow_text", flow_text)];

fn encoded(message: &Message) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes).ok().map(|()| bytes)
}

/// A message of the type that the first byte gives. A fuzzer would seldom hit on the right length.
fn framed(bytes: &[u8]) -> Vec<u8> {
    let (kind, body) = bytes.split_first().unwrap_or((&0, &[]));
    let body = &body[..body.len().min(60_000)];
    [&[VERSION, *kind][..], &(body.len() as u16 + 8).to_be_bytes(), &[0; 4], body].concat()
}

/// What was decoded is read again from its encoding.
fn message(bytes: &[u8]) {
    for message in [bytes, &framed(bytes)].into_iter().filter_map(|bytes| Message::decode(bytes).ok()) {
        if let Some(again) = encoded(&message) {
            assert_eq!(Message::decode(&again).as_ref(), Ok(&message));
        }
        match message.body {
            Body::Experimenter(message) => {
                // Text that is not UTF-8 grows when it is read, perhaps beyond what a message holds.
                if let Some(extension) = message.extension().ok().filter(|_| bytes.len() < 20_000) {
                    assert_eq!(Experimenter::from(extension.clone()).extension(), Ok(extension));
                }
            }
            Body::MultipartReply(Part { body: Reply::Experimenter(reply), .. }) => drop(ClusterStats::of_reply(&reply)),
            _ => {}
        }
    }
}

/// Each message is a byte for its sender and the seconds before it, a byte for its length, its type and its body. Then
/// the input comes again as it is. Whatever the switch says must be well formed, and it must be able to list its flows.
fn agent(bytes: &[u8]) {
    let Ok((mut agent, mut device)) = model::start(None, 1) else { return };
    let peers = [PeerKind::Controller, PeerKind::Visitor, PeerKind::Visitor].map(|kind| agent.connect(kind, 1));
    let (mut rest, mut now, mut requests) = (bytes, 1, Vec::new());
    requests.extend(peers.map(|peer| (peer, 0, encoded(&Message::new(0, Body::Hello(Hello::ours()))))));
    while let Some((&[head, length], tail)) = rest.split_first_chunk() {
        let message;
        (message, rest) = tail.split_at(tail.len().min(usize::from(length) + 1));
        requests.push((peers[usize::from(head & 1)], u64::from(head >> 6), Some(framed(message))));
    }
    requests.push((peers[1], 0, Some(bytes.to_vec())));
    requests.push((peers[2], 0, encoded(&Message::new(0, Request::Flows(FlowFilter::all())))));
    for (peer, seconds, request) in requests {
        now += seconds * SECOND;
        agent.receive(peer, &request.unwrap_or_default(), now, &mut device);
        if agent.next_deadline() <= now {
            agent.advance(now, &mut device);
        }
        for peer in peers {
            while let Ok(Some(said)) = frame(agent.output(peer)) {
                let (length, said) = (said.len(), Message::decode(said).map(|message| message.body));
                assert!(said.is_ok() && (peer != peers[2] || !matches!(said, Ok(Body::Error(_)))), "{said:?}");
                agent.written(peer, length);
            }
            assert!(agent.output(peer).is_empty());
        }
    }
}

/// Errors are printable. Rules compile or are refused, and can be read back from how they are shown.
fn flow_text(bytes: &[u8]) {
    let mut words = model::vocabulary();
    let mut parse = |text: &str| parse_flows("fuzz", text, words.kinds, &mut words.files, &words.learning);
    match parse(&String::from_utf8_lossy(bytes)) {
        Ok(entries) => {
            for shown in entries.rules.iter().map(show_rule) {
                // Alone, a rule lacks its groups and meters.
                let errors = parse(&shown).err().filter(|_| entries.groups.is_empty() && entries.meters.is_empty());
                assert!(errors.is_none(), "{shown}: {}", errors.map(|errors| errors.to_string()).unwrap_or_default());
            }
            drop(Pipeline::build(entries, None));
        }
        Err(errors) => assert!(!errors.to_string().contains(|it: char| it.is_control() && it != '\n')),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;
    use crate::agent::tests::samples;

    const RULES: &[&str] = &[
        "table=1,priority=9,tcp,nw_dst=10.0.0.0/8,tp_dst=80,idle_timeout=5,actions=mod_tp_dst:8080,output:2",
        "ip,ct_state=-trk,actions=ct(commit,table=2,zone=1,nat(src=10.0.0.1:1-99),exec(set_field:1->ct_mark))",
        "actions=learn(table=1,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],output:NXM_OF_IN_PORT[]),resubmit(,1)",
        "udp6,ipv6_src=fd00::/64,actions=move:NXM_NX_REG0[0..7]->NXM_NX_REG1[8..15],write_actions(output:1),goto_table:3",
    ];

    fn mutated(sample: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
        (sample, prop::collection::vec(any::<(Index, u8)>(), 0..3)).prop_map(|(mut bytes, changes)| {
            changes.into_iter().for_each(|(at, value)| *at.get_mut(&mut bytes) = value);
            bytes
        })
    }

    fn request() -> impl Strategy<Value = Vec<u8>> {
        let bytes = select(samples()).prop_map(|body| encoded(&Message::new(0, body)).unwrap());
        mutated(bytes.prop_map(|bytes| [&bytes[1..2], &bytes[8..]].concat()))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 4, ..ProptestConfig::default() })]

        #[test]
        fn the_wire_survives_mutations(requests in prop::collection::vec((any::<u8>(), request()), 0..40)) {
            let mut all = Vec::new();
            for (head, request) in requests {
                message(&request);
                all.extend([head, (request.len() - 1) as u8].into_iter().chain(request));
            }
            agent(&all);
        }

        #[test]
        fn the_text_survives_mutations(rules in prop::collection::vec(mutated(select(RULES).prop_map(Vec::from)), 16)) {
            rules.iter().for_each(|rule| flow_text(rule));
        }
    }
}
