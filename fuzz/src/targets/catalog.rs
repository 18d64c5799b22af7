//! Which parts make up each target, and where their seeds come from.

use weir_wire::FuzzTarget;

use super::{Part, Target, captures, engine, frames, machine, samples, texts};

pub const PARTS: &[&[FuzzTarget]] = &[
    weir::fuzz::TARGETS,
    weir_chain::fuzz::TARGETS,
    weir_controller::control::fuzz::TARGETS,
    weir_controller::fuzz::TARGETS,
    weir_datapath::fuzz::TARGETS,
    weir_facts::fuzz::TARGETS,
    weir_mptcp::fuzz::TARGETS,
    weir_openflow::fuzz::TARGETS,
    weir_policy::fuzz::TARGETS,
    weir_protocols::apps::fuzz::TARGETS,
    weir_protocols::fuzz::TARGETS,
    weir_signatures::fuzz::TARGETS,
    weir_wan::fuzz::TARGETS,
    &[
        ("capture_file", captures::file),
        ("capture_filter", captures::filter),
        ("capture_link", captures::link),
        ("engine_flows", engine::with_flows),
        ("engine_policy", engine::with_policy),
        ("engine_rules", engine::with_any_rules),
        ("frame", frames::frame),
        ("model", texts::model),
        ("patterns", texts::patterns),
        ("policy_tables", texts::policy_tables),
        ("selection", texts::selection),
        ("sysfs", machine::sysfs),
    ],
];

const FLOWS: &[&str] = &["flows.md", "actions.md", "facts.md", "nat.md"];
const POLICY: &[&str] = &["policy.md", "nat.md", "chains.md", "wan.md", "fabric.md", "queues.md", "ports.md"];
const SIGNATURES: &[&str] = &["inspection.md"];

type Seeds = fn() -> Vec<Vec<u8>>;
const LISTED: Seeds = Vec::new;

pub fn all() -> Vec<Target> {
    let alone = |name, seeds, pages| target(name, &[(name, seeds)], pages);
    let listed = |name, parts: &[_]| target(name, &Vec::from_iter(parts.iter().map(|&part| (part, LISTED))), &[]);
    vec![
        // The engine as a whole
        alone("engine_flows", engine::seeds::scripts as Seeds, &[][..]),
        alone("engine_policy", engine::seeds::scripts, &[]),
        alone("engine_rules", engine::seeds::rules_and_scripts, FLOWS),
        // Packets
        alone("frame", frames::seeds, &[]),
        target("ports", &[("virtio", frames::offloaded), ("vxlan", frames::tunnelled)], &[]),
        alone("apps", LISTED, &[]),
        listed("dns", &["dns", "dns-stream"]),
        target("http", &[("http", LISTED), ("http-gaps", samples::http)], &[]),
        listed("quic", &["quic", "quic-frames"]),
        listed("tls", &["tls", "tls-certificate", "tls-hello"]),
        target("identities", &[("identities", samples::identities), ("dhcp", LISTED), ("lldp", LISTED)], &[]),
        alone("study", samples::studies, &[]),
        alone("matcher", samples::conversations, &[]),
        target("mptcp", &[("mptcp_options", samples::mptcp_options), ("mptcp_grouping", samples::subflows)], &[]),
        alone("chain_frames", frames::pairs, &[]),
        alone("chain_hops", samples::steps, &[]),
        target("wan_messages", &[("wan_frame", frames::plain), ("proxy_messages", LISTED)], &[]),
        target("wan_links", &[("wan_link", samples::steps), ("wan_dhcp", samples::steps)], &[]),
        // What users write
        alone("policy", texts::policies, POLICY),
        alone("policy_tables", texts::policies, POLICY),
        alone("flow_text", texts::flows, FLOWS),
        alone("rules", texts::signatures, SIGNATURES),
        target(
            "small_files",
            &[("classes", texts::classes), ("patterns", LISTED), ("text_file", LISTED), ("tuning", LISTED)],
            &["facts.md", "inspection.md"],
        ),
        target(
            "arguments",
            &[("argument", texts::arguments), ("selection", texts::matches), ("trace_question", texts::matches)],
            &["flows.md", "running.md", "ports.md"],
        ),
        // Files that programs write
        target(
            "captures",
            &[("capture_file", captures::files), ("capture_filter", frames::seeds), ("capture_link", captures::links)],
            &[],
        ),
        target("offload", &[("offload_input", captures::files), ("model", texts::models)], &[]),
        target(
            "state",
            &[
                ("state_file", engine::seeds::saved),
                ("stored_facts", LISTED),
                ("history", LISTED),
                ("prefilter_cache", LISTED),
            ],
            &[],
        ),
        listed("kernel", &["netlink", "sysfs"]),
        // Peers
        alone("openflow_message", samples::messages, &[]),
        alone("openflow_agent", samples::requests, &[]),
        target("controller_session", &[("controller_session", samples::switches), ("control_message", LISTED)], &[]),
        alone("controller_records", LISTED, &[]),
        alone("etcd", LISTED, &[]),
        listed("requests", &["api_request", "portal_request"]),
    ]
}

fn target(name: &'static str, parts: &[(&'static str, Seeds)], pages: &'static [&'static str]) -> Target {
    let part = |&(name, made_seeds): &(&'static str, Seeds)| {
        let known = PARTS.iter().copied().flatten().find(|(known, _)| *known == name);
        Part { name, run: known.unwrap_or_else(|| panic!("there is no part {name}")).1, made_seeds }
    };
    Target { name, parts: parts.iter().map(part).collect(), pages }
}
