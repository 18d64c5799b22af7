use weir_wire::Ranges;

use super::catalog;
use crate::Catalog;
use crate::plan::advise;

fn messages(catalog: &Catalog) -> Vec<String> {
    advise(catalog, &catalog.chains[0]).iter().map(|advice| advice.message(catalog)).collect()
}

#[test]
fn inspection_belongs_behind_the_firewall_and_before_encryption() {
    assert_eq!(
        messages(&catalog("ids monitor firewall")),
        ["ids inspects packets that firewall then drops; consider [firewall, ids, monitor]"]
    );
    assert_eq!(messages(&catalog("vpn ids")), ["ids inspects payloads that vpn has encrypted; consider [ids, vpn]"]);
}

#[test]
fn the_better_order_mends_every_fault() {
    let mut catalog = catalog("ips firewall vpn ids");
    let advice = advise(&catalog, &catalog.chains[0]);
    assert_eq!(advice.len(), 2);
    assert!(advice.iter().all(|advice| advice.order == [1, 0, 3, 2]));
    catalog.chains[0].functions = advice[0].order.clone();
    assert_eq!(messages(&catalog), [""; 0]);
}

#[test]
fn orders_that_may_be_meant_get_none() {
    for chain in ["firewall ids vpn", "ids nat firewall", "ids shaper", "ids nat", "vpn firewall", "vpn tunnel ids"] {
        assert_eq!(messages(&catalog(chain)), [""; 0], "{chain}");
    }
    let mut apart = catalog("ids firewall");
    for (at, function) in apart.functions.iter_mut().enumerate() {
        function.profile.scope.dst = Some(Ranges::one(at as u128));
    }
    assert_eq!(messages(&apart), [""; 0]);
}
