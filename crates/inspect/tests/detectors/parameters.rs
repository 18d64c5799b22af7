use crate::rig::{action, pipeline};

#[test]
fn a_wrong_parameter_is_refused_with_what_is_expected() {
    let cases = [
        ("sec_dos()", "`mbps` or `pps` is missing"),
        ("sec_dos(mbps=1,pps=1)", "not both"),
        ("sec_dos(mbps=0)", "`mbps` must be a number above 0"),
        ("sec_dos(mbps=-1)", "`mbps` must be a number above 0"),
        ("sec_dos(mbps=NaN)", "not `NaN`"),
        ("sec_dos(pps=inf)", "not `inf`"),
        ("sec_dos(pps=1e30)", "up to 100000000000"),
        ("sec_dos(pps=1,time=0)", "seconds from 0.001 to 604800"),
        ("sec_dos(pps=1,time=5s)", "not `5s`"),
        ("sec_anomaly(time=1)", "`delta` is missing"),
        ("sec_anomaly(delta=1,baseline=1e9)", "`baseline` must be a number of seconds"),
        ("sec_vscan(time=1)", "`ports` is missing"),
        ("sec_vscan(ports=1)", "`time` is missing"),
        ("sec_vscan(ports=65536,time=1)", "from 1 to 65535"),
        ("sec_hscan(hosts=1.5,time=1)", "a whole number"),
        ("sec_hscan(hosts=1,time=1,port=65536)", "a port number"),
        ("sec_session(invalid=0,time=1)", "from 1 to 1000000"),
        ("sec_dos(pps=1,by=src,policy=quarantine)", "needs `for=SECONDS`"),
        ("sec_dos(pps=1,by=src,policy=quarantine,for=0)", "seconds from 0.001 to 31536000"),
        ("sec_dos(pps=1,by=src,policy=discard,for=1)", "only for `policy=quarantine`"),
        ("sec_dos(pps=1,policy=quarantine,for=1)", "names no offender"),
        ("sec_dos(pps=1,by=dst,policy=quarantine,for=1)", "names the victim"),
    ];
    for (text, expected) in cases {
        let message = action(text).unwrap_err();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn a_cluster_has_any_number_of_thresholds_but_few_windows() {
    let rules = |count: u32, text: fn(u32) -> String| (1..=count).map(text).collect::<Vec<_>>();
    assert!(pipeline(&rules(1000, |n| format!("sec_dos(pps={n},id=1)")), None).is_ok());
    assert!(pipeline(&rules(32, |n| format!("sec_dos(pps=1,time={n},id=1)")), None).is_ok());
    let refusal = pipeline(&rules(33, |n| format!("sec_dos(pps=1,time={n},id=1)")), None).err().unwrap();
    assert!(refusal.contains("at most 32 ways"), "{refusal}");
}
