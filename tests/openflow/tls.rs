//! Both ends must prove who they are.

use anyhow::Result;
use weir_lab::controller::{Controller, ControllerPort, call};
use weir_lab::{Authority, Lab, assert_says, needs_root, output_of};

use crate::rig::Rig;

const CREDENTIALS: &str = "--openflow-cert switch.pem --openflow-key switch.key --openflow-ca ours.pem";

fn authority(lab: &Lab) -> Result<Authority> {
    let ours = Authority::new(lab, "ours")?;
    Authority::new(lab, "theirs")?.issue("stranger", "IP:127.0.0.1")?;
    for (subject, alias) in [("switch", "DNS:s1.example"), ("right", "IP:127.0.0.1"), ("named", "DNS:c0.example")] {
        ours.issue(subject, alias)?;
    }
    Ok(ours)
}

#[test]
fn a_controller_with_a_wrong_certificate_is_refused() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (ours, port) = (authority(&lab)?, ControllerPort::open(&lab.switch, 6653)?);
    let rig = Rig::<0>::start(lab, &format!("--controller ssl:127.0.0.1 {CREDENTIALS}"))?;
    for (subject, why) in [("stranger", "no authority in --openflow-ca has signed it"), ("named", "--controller-name")]
    {
        assert!(Controller::greet(ours.serve(subject, port.accept()?)?).is_err());
        rig.weir.process.wait_for_output(why)?;
    }
    assert!(!rig.weir.process.output().contains(": connected"));
    let _right = Controller::greet(ours.serve("right", port.accept()?)?)?;
    rig.weir.process.wait_for_output("controller ssl:127.0.0.1:6653: connected")
}

#[test]
fn a_controller_can_be_known_by_another_name_than_its_address() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (ours, port) = (authority(&lab)?, ControllerPort::open(&lab.switch, 6653)?);
    let _rig = Rig::<0>::start(lab, &format!("--controller ssl:127.0.0.1 --controller-name c0.example {CREDENTIALS}"))?;
    assert!(Controller::greet(ours.serve("right", port.accept()?)?).is_err());
    Controller::greet(ours.serve("named", port.accept()?)?).map(drop)
}

#[test]
fn a_caller_needs_a_certificate_of_the_authority() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    authority(&lab)?;
    let rig = Rig::<0>::start(lab, &format!("--listen pssl:6653 {CREDENTIALS}"))?;
    let flows: String = (1..=3000).map(|port| format!("tcp,tp_dst={port},actions=drop\n")).collect();
    rig.lab.write("many.flows", flows)?;
    let ofctl = |subject: &str, verb: &str, file: &str| {
        let line = format!(
            "-O OpenFlow13 --timeout=20 -c {subject}.pem -p {subject}.key -C ours.pem {verb} ssl:127.0.0.1 {file}"
        );
        output_of(rig.lab.switch.command("ovs-ofctl").args(line.split_whitespace()).current_dir(rig.lab.directory()))
    };
    assert!(ofctl("stranger", "add-flows", "many.flows").is_err());
    rig.weir.process.wait_for_output("its certificate is refused")?;
    assert!(Controller::greet(call(&rig.lab.switch, 6653)?).is_err());
    assert_says(&rig.ofctl("dump-aggregate", "")?, "flow_count=0");
    ofctl("right", "--bundle add-flows", "many.flows")?;
    assert_eq!(ofctl("right", "dump-flows", "")?.matches("tp_dst=").count(), 3000);
    Ok(())
}
