//! Hosts that learn of the links from DHCP and router advertisements, with the files of `packaging/wan`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use weir_lab::wan::{Kind, Side, Transfer, Transport, Version, Wan};
use weir_lab::{Namespace, Process, needs_root, output_of, wait_until};
use weir_wire::numbers::ip::TCP;

use crate::exits::Exits;
use crate::machine::{HOOK, Machine};
use crate::rig::Rig;

const LINKS: [u8; 3] = [1, 2, 3];
const PORTS: &str = r#"{ lan: { interface: lan0 }, dhcp: { interface: "tap:eth0", dhcp_server: true } }"#;
const DHCLIENT: &str = "-4 -lf /run/leases --no-pid eth0";
/// More than a handshake and a few retransmissions.
const BUSY: usize = 12;

/// The link whose subnet has an address of the branch.
fn home(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[2],
        IpAddr::V6(address) => address.octets()[5],
    }
}

/// The packets that each subflow has sent, by its source and the link that they left by.
#[derive(Debug, Default)]
struct Tally(BTreeMap<(SocketAddr, u8), usize>);

impl Tally {
    /// Counts until, for each of these subnets, a subflow of each IP version is busy on a link that `is_right`.
    fn until_busy(exits: &Exits, subnets: &[u8], is_right: impl Fn(u8, u8) -> bool) -> Result<Self> {
        let mut tally = Self::default();
        let outcome = wait_until("the subflows are busy on the right links", || {
            for link in LINKS {
                for sent in exits.take(link).iter().filter(|sent| sent.protocol == TCP) {
                    *tally.0.entry(((sent.src_ip(), sent.src_port).into(), link)).or_default() += 1;
                }
            }
            let busy =
                tally.0.iter().filter(|&(&(source, link), &count)| count >= BUSY && is_right(home(source.ip()), link));
            let busy: Vec<_> = busy.map(|((source, _), _)| (home(source.ip()), source.is_ipv6())).collect();
            subnets.iter().all(|&subnet| busy.contains(&(subnet, false)) && busy.contains(&(subnet, true)))
        });
        outcome.with_context(|| format!("{tally:?}")).map(|()| tally)
    }

    fn has_only(&self, subflows: &Self) -> bool {
        self.0.keys().all(|(source, _)| subflows.0.keys().any(|(known, _)| known == source))
    }
}

#[test]
fn a_lease_and_advertisements_give_one_subflow_on_each_link_which_moves_and_returns() -> Result<()> {
    needs_root!();
    let wan = Wan::new(&[Kind::Tunnel, Kind::Tunnel, Kind::Ipv6Tunnel])?;
    wan.shape(20)?;
    for line in ["address flush dev eth0 scope global", "-6 route flush default"] {
        wan.client.run(&format!("ip {line}"))?;
    }
    let client = Machine::new(&wan.client)?;
    let _watcher = Process::spawn(client.command(HOOK, "watch eth0"))?;
    let rig = Rig::start_in(wan, "", |policy| {
        let policy = policy.key("bfd", "{ interval: 100ms, misses: 5 }");
        if policy.side == Side::Branch { policy.section("ports", PORTS) } else { policy }
    })?;

    let services = Namespace::new()?;
    rig.branch.switch.run(&format!("ip link set eth0 netns {}", services.path()))?;
    services.run("ip address add 10.1.1.3/24 dev eth0")?;
    services.run("ip link set eth0 up")?;
    let services = Machine::new(&services)?;
    let _dnsmasq = services.dnsmasq()?;
    let dhclient = Process::start(client.command("dhclient", &format!("-d {DHCLIENT}")), "bound to")?;
    let addresses = client.addresses()?;
    assert_eq!(addresses, LINKS.map(|link| addresses[0].replace("10.1.1.", &format!("10.1.{link}."))));
    // The lease's own address needs none.
    wait_until("the host has its endpoints", || client.endpoints().is_ok_and(|all| all.len() == 2 + 3))?;

    let exits = Exits::open(&rig)?;
    let download = |version| rig.connect(Transport::Mptcp, version).map(Transfer::download);
    let downloads = [download(Version::V4)?, download(Version::V6)?];
    let at_home = |subnet, link| subnet == link;
    let subflows = Tally::until_busy(&exits, &LINKS, at_home)?;
    assert_eq!(subflows.0.len(), 2 * LINKS.len(), "{subflows:?}");

    rig.link(1).cut()?;
    let moved = Tally::until_busy(&exits, &[1], |_, link| link != 1)?;
    assert!(moved.has_only(&subflows), "{moved:?}");
    assert!(moved.0.keys().all(|&(source, link)| [1, link].contains(&home(source.ip()))), "{moved:?}");
    rig.wait_for_link(1, "down")?;

    // What was sent into the cut is no sign of a return.
    exits.take(1);
    let before = rig.link(1).bytes_to(Side::Branch)?;
    rig.link(1).restore()?;
    let returned = Tally::until_busy(&exits, &LINKS, at_home)?;
    assert!(returned.has_only(&subflows), "{returned:?}");
    wait_until("the data returns too", || {
        rig.link(1).bytes_to(Side::Branch).is_ok_and(|bytes| bytes > before + 100_000)
    })?;
    downloads.into_iter().try_for_each(|download| download.finish().map(drop))?;

    drop(dhclient);
    output_of(&mut client.command("dhclient", &format!("-r {DHCLIENT}")))?;
    assert_eq!((client.addresses()?.len(), client.endpoints()?.len()), (0, 3));
    output_of(&mut client.command(HOOK, "clear eth0"))?;
    assert_eq!(client.endpoints()?.len(), 0);
    Ok(())
}
