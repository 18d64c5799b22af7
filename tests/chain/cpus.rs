//! `--cpus` and `--partition-cache`. The machines are made up in sysfs fixtures, of two processors that really exist,
//! so affinities, memory policies and processes are real. resctrl is plain files, which check nothing that is written.

use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use weir_chain::cpu::Ids;
use weir_lab::{Lab, Process, Weir, needs_root, refusal_of, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_weir");
const WHOLE_CACHE: &str = "L3DATA:0=7ff;4=7ff\nL3CODE:0=7ff;4=7ff";

/// A lab with the interfaces `p1` and `p2`, and a sysfs in which it has two processors on one node.
struct Machine {
    lab: Lab,
    cpus: [u32; 2],
}

macro_rules! machine {
    () => {{
        needs_root!();
        match affinity(std::process::id()).iter().collect::<Vec<_>>()[..] {
            [&first, &second, ..] => Machine::new([first, second])?,
            _ => {
                weir_lab::skip("needs two processors");
                return Ok(());
            }
        }
    }};
}

impl Machine {
    fn new(cpus: [u32; 2]) -> Result<Self> {
        let machine = Self { lab: Lab::new()?, cpus };
        machine.lab.switch.run("ip link add p1 up type veth peer name p2")?;
        machine.set("devices/system/cpu/online", machine.both())?;
        machine.set_nodes(&[&machine.both().to_string()])?;
        machine.set("fs/cgroup/cgroup.controllers", "cpuset")?;
        Ok(machine)
    }

    fn both(&self) -> Ids {
        self.cpus.into_iter().collect()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.lab.directory().join("sys").join(name)
    }

    /// In one step, since the switch may be reading.
    fn set(&self, name: &str, value: impl ToString) -> Result<()> {
        fs::create_dir_all(self.path(name).parent().context("no parent")?)?;
        Ok(fs::rename(self.lab.write("draft", value.to_string() + "\n")?, self.path(name))?)
    }

    fn get(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default().trim().into()
    }

    fn link(&self, name: &str, to: &str) -> Result<()> {
        [self.path(to), self.path(name).with_file_name("")].iter().try_for_each(fs::create_dir_all)?;
        Ok(symlink(self.path(to), self.path(name))?)
    }

    /// Only node 0 has memory, since no other is sure to exist.
    fn set_nodes(&self, cpus: &[&str]) -> Result<()> {
        self.set("devices/system/node/online", format!("0-{}", cpus.len() - 1))?;
        self.set("devices/system/node/has_memory", 0)?;
        cpus.iter()
            .enumerate()
            .try_for_each(|(at, list)| self.set(&format!("devices/system/node/node{at}/cpulist"), list))
    }

    /// Makes sysfs agree with the namespace about an interface.
    fn show(&self, name: &str) -> Result<()> {
        let link: serde_json::Value = serde_json::from_str(&self.lab.switch.run(&format!("ip -j link show {name}"))?)?;
        self.set(&format!("class/net/{name}/ifindex"), &link[0]["ifindex"])?;
        self.set(&format!("class/net/{name}/address"), link[0]["address"].as_str().unwrap_or_default())
    }

    /// Eleven ways, of which devices fill the top two, with code and data apart. Both processors have cache 4.
    fn mount_resctrl(&self) -> Result<()> {
        for cpu in self.cpus {
            self.set(&format!("devices/system/cpu/cpu{cpu}/cache/index3/level"), 3)?;
            self.set(&format!("devices/system/cpu/cpu{cpu}/cache/index3/id"), 4)?;
        }
        for (name, value) in [
            ("schemata", "    MB:0=100;4=100\nL3DATA:0=7ff;4=7ff\nL3CODE:0=7ff;4=7ff"),
            ("size", "    MB:0=100;4=100\nL3DATA:0=11000;4=11000\nL3CODE:0=11000;4=11000"),
            ("info/L3DATA/cbm_mask", "7ff"),
            ("info/L3DATA/min_cbm_bits", "2"),
            ("info/L3DATA/shareable_bits", "600"),
            ("info/L3DATA/num_closids", "8"),
            ("info/MB/num_closids", "3"),
            ("info/last_cmd_status", "ok"),
        ] {
            self.set(&format!("fs/resctrl/{name}"), value)?;
        }
        Ok(())
    }

    /// A process in a cgroup that has no cpuset.
    fn function(&self, cgroup: &str, line: &str) -> Result<Process> {
        let process = self.lab.switch.spawn(line)?;
        self.set(&format!("fs/cgroup/{cgroup}/cgroup.threads"), format!("0\n{}", process.id()))?;
        self.set(&format!("fs/cgroup/{cgroup}/cgroup.procs"), process.id())?;
        Ok(process)
    }

    /// Each function has its cgroup's last name, and asks for a quarter of a processor.
    fn write_policy(&self, cgroups: &[&str]) -> Result<()> {
        let mut text = "version: 1\nports: { lan: { interface: p1 } }\nrules: []\nfunctions:\n".to_owned();
        for (at, cgroup) in cgroups.iter().enumerate() {
            // It is there already if the policy is being changed.
            let _ = self.lab.switch.run(&format!("ip link add a{at} up type veth peer name b{at}"));
            let name = cgroup.rsplit('/').next().unwrap_or_default();
            text += &format!("  {name}: {{ kind: ids, cpus: 0.25, ports: [a{at}, b{at}], cgroup: {cgroup} }}\n");
        }
        self.lab.write("weir.yaml", text).map(drop)
    }

    fn start(&self, arguments: &str) -> Result<Weir> {
        Weir::start_with(&self.lab, BINARY, |command| {
            command.args(arguments.split_whitespace()).arg("--no-offload").env("WEIR_SYSFS", self.path(""));
        })
    }

    fn refusal(&self, arguments: &str) -> Result<String> {
        let mut command = self.lab.switch.command(BINARY);
        command.arg("run").args(arguments.split_whitespace()).env("WEIR_SYSFS", self.path(""));
        command.env("WEIR_RUN_DIR", ".").current_dir(self.lab.directory());
        refusal_of(command)
    }

    /// The one that the worker gets, and the other.
    fn roles(&self, weir: &Weir) -> Result<[Ids; 2]> {
        let worker = affinity(worker(weir)?);
        ensure!(worker.len() == 1, "the worker may run on {worker}");
        let other = self.both().difference(&worker).copied().collect();
        Ok([worker, other])
    }
}

fn affinity(thread: u32) -> Ids {
    let status = fs::read_to_string(format!("/proc/{thread}/status")).unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")?.parse().ok()).unwrap_or_default()
}

fn threads(weir: &Weir) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{}/task", weir.process.id())).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn worker(weir: &Weir) -> Result<u32> {
    let is_worker = |path: &PathBuf| fs::read_to_string(path.join("comm")).is_ok_and(|name| name == "weir-worker-0\n");
    threads(weir).find(is_worker).and_then(|path| path.file_name()?.to_str()?.parse().ok()).context("no worker")
}

#[test]
fn a_worker_and_its_memory_go_to_the_node_of_the_nics() -> Result<()> {
    let machine = machine!();
    let [far, near] = machine.cpus.map(|cpu| cpu.to_string());
    machine.set_nodes(&[&far, &near])?;
    // p1 is a VLAN on a bond of a virtio device and a NIC of which the firmware says nothing.
    machine.show("p1")?;
    machine.link("class/net/p1/lower_bond0", "class/net/bond0")?;
    for (nic, device, node) in [("eth7", "pci/07/virtio3", 1), ("eth8", "pci/08", -1), ("p2", "pci/09", 0)] {
        machine.link(&format!("class/net/{nic}/device"), &format!("devices/{device}"))?;
        machine.set(&format!("devices/{}/numa_node", &device[..6]), node)?;
    }
    for nic in ["eth7", "eth8"] {
        machine.link(&format!("class/net/bond0/lower_{nic}"), &format!("class/net/{nic}"))?;
    }
    // This p2 is another namespace's.
    machine.set("class/net/p2/ifindex", 999)?;
    let weir = machine.start("--port 1=p1 --port 2=p2 --cpus auto")?;
    let thread = worker(&weir)?;
    assert_eq!(affinity(thread).to_string(), near);
    assert_eq!(affinity(weir.process.id()), affinity(std::process::id()));
    let maps = fs::read_to_string(format!("/proc/{}/task/{thread}/numa_maps", weir.process.id()))?;
    assert!(maps.contains("anon=") && maps.lines().all(|line| line.contains(" prefer:0")), "{maps}");
    let row = json!({"name": "worker 0", "cpus": near, "nodes": "1", "by": "affinity", "remark": null});
    let nics = json!({"eth7": 1, "eth8": null});
    assert_eq!(
        weir.ask("status")?["cpus"],
        json!({"node": 1, "memory_node": 0, "nics": nics, "workers": [row], "functions": [], "remarks": []})
    );
    let text = weir.text("status")?;
    assert!(text.contains("processors   node 1, memory on node 0, eth7 on node 1, eth8 on no known node"), "{text}");

    machine.set("devices/system/cpu/online", &far)?;
    weir.process.wait_for_output("worker 0: node 1 has no room for it")?;
    assert_eq!(affinity(thread).to_string(), far);
    Ok(())
}

#[test]
fn what_the_machine_lacks_is_refused() -> Result<()> {
    let machine = machine!();
    let refuses = |arguments: &str, why: &str| {
        let said = machine.refusal(arguments)?;
        ensure!(said.contains(why), "{arguments}: {said}");
        Ok(())
    };
    refuses("--cpus 3-1", "\"3-1\" is neither a number")?;
    refuses("--partition-cache", "--cpus <CPUS>")?;
    refuses("--cpus auto --partition-cache=1ms", "a step is from 100ms to 1h")?;
    refuses("--cpus auto --workers 3", "3 workers need a processor each")?;
    refuses("--cpus 8191", "no processor 8191 online")?;
    machine.set("devices/system/cpu/online", format!("{},8191", machine.both()))?;
    refuses(&format!("--cpus {},8191", machine.cpus[0]), "cpuset does not allow 8191")?;

    let partition = "--cpus auto --partition-cache";
    refuses(partition, "has no resctrl")?;
    fs::create_dir(machine.path("fs/resctrl"))?;
    refuses(partition, "resctrl is not mounted")?;
    machine.set("fs/resctrl/info/L3_MON/num_rmids", 128)?;
    refuses(partition, "cannot allocate its level 3 cache")?;
    machine.mount_resctrl()?;
    machine.set("fs/resctrl/db/schemata", "L3DATA:0=7ff;4=003\nL3CODE:0=7ff;4=00c")?;
    refuses(partition, "cache 4 has no ways to spare at either end: the default group has 7ff, the group db has f")?;
    machine.set("fs/resctrl/web/schemata", WHOLE_CACHE)?;
    refuses(partition, "all 3 of resctrl's classes are in use")?;
    machine.set("fs/resctrl/weir.edge.0/schemata", WHOLE_CACHE)?;
    refuses(partition, "`weir stop --name edge` removes them")
}

#[test]
fn functions_are_pinned_as_they_come_and_released_as_they_go() -> Result<()> {
    let machine = machine!();
    machine.set_nodes(&[&machine.both().to_string(), ""])?;
    let (inherited, plain) = (affinity(std::process::id()), machine.function("f.slice/plain/inner", "sleep 60")?);
    for (name, value) in [("plain/cgroup.procs", ""), ("boxed/cgroup.procs", ""), ("boxed/cpuset.mems", "")] {
        machine.set(&format!("fs/cgroup/f.slice/{name}"), value)?;
    }
    let cpuset = || ["cpus", "mems"].map(|of| machine.get(&format!("fs/cgroup/f.slice/boxed/cpuset.{of}")));
    machine.set("fs/cgroup/f.slice/boxed/cpuset.cpus", "0-63")?;
    machine.write_policy(&["f.slice/plain", "/f.slice/boxed", "late", "f.slice/plain/inner"])?;
    let weir = machine.start(&format!("weir.yaml --cpus {}", machine.both()))?;
    let [_, theirs] = machine.roles(&weir)?;
    assert_eq!(affinity(plain.id()), theirs);
    assert_eq!(cpuset(), [theirs.to_string(), "0".into()]);
    let functions = weir.ask("status")?["cpus"]["functions"].take();
    assert_eq!(json!([0, 1, 2, 3].map(|at| &functions[at]["by"])), json!(["affinity", "cpuset", null, null]));
    assert!(functions[2]["remark"].to_string().contains("has no such cgroup yet"), "{functions}");
    assert_eq!(functions[3]["remark"], "this cgroup and that of plain lie one inside the other");

    let late = machine.function("late", "sleep 60")?;
    machine.write_policy(&["late", "f.slice/boxed"])?;
    weir.ask("reload")?;
    wait_until("both have moved", || affinity(late.id()) == theirs && affinity(plain.id()) == inherited)?;

    weir.process.crash()?;
    // What someone else has set since then stays.
    machine.set("fs/cgroup/f.slice/boxed/cpuset.mems", 1)?;
    assert_eq!(affinity(late.id()), theirs);
    let mut files = fs::read_dir(machine.lab.directory())?.flatten().map(|entry| entry.path());
    let journal = files.find(|path| path.extension() == Some("cpus".as_ref())).context("no journal")?;
    chown(&journal, Some(65534), None)?;
    weir.ask("stop")?;
    assert_eq!(affinity(late.id()), theirs, "another user's journal was obeyed");
    chown(&journal, Some(0), None)?;
    weir.ask("stop")?;
    assert!(!journal.exists());
    assert_eq!(affinity(late.id()), inherited);
    assert_eq!(cpuset(), ["0-63", "1"]);
    Ok(())
}

/// A real cgroup, which goes with this.
struct OwnCgroup(PathBuf);

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_real_cgroup_is_pinned_until_the_switch_ends() -> Result<()> {
    let machine = machine!();
    let (name, first_version) = (format!("weir-test-{}", std::process::id()), Path::new("/sys/fs/cgroup/cpuset"));
    let cgroup =
        OwnCgroup(if first_version.exists() { first_version } else { Path::new("/sys/fs/cgroup") }.join(&name));
    if fs::create_dir(&cgroup.0).is_err() || !cgroup.0.join("cgroup.procs").exists() {
        weir_lab::skip("needs to make a cgroup");
        return Ok(());
    }
    if first_version.exists() {
        for file in ["cpuset.cpus", "cpuset.mems"] {
            fs::write(cgroup.0.join(file), fs::read(first_version.join(file))?)?;
        }
    }
    let function = machine.lab.switch.spawn("sleep 60")?;
    fs::write(cgroup.0.join("cgroup.procs"), function.id().to_string())?;
    let before = affinity(function.id());
    machine.write_policy(&[&name])?;
    let mut weir = Weir::start(&machine.lab, BINARY, &format!("weir.yaml --no-offload --cpus {}", machine.both()))?;
    assert_eq!(affinity(function.id()), machine.roles(&weir)?[1]);
    let by = if cgroup.0.join("cpuset.cpus").exists() { "cpuset" } else { "affinity" };
    assert_eq!(weir.ask("status")?["cpus"]["functions"][0]["by"], by);
    assert!(weir.process.stop()?.success());
    assert_eq!(affinity(function.id()), before);
    Ok(())
}

#[test]
fn a_busy_function_gets_ways_and_the_next_start_gives_them_back() -> Result<()> {
    let machine = machine!();
    machine.mount_resctrl()?;
    let busy = machine.function("busy", "nice sha1sum /dev/zero")?;
    busy.signal(libc::SIGSTOP)?;
    let _calm = machine.function("calm", "sleep 60")?;
    machine.write_policy(&["busy", "calm"])?;
    let weir = machine.start(&format!("weir.yaml --name t --cpus {} --partition-cache=150ms", machine.both()))?;
    let file = |group: &str, name: &str| machine.get(&format!("fs/resctrl/{group}/{name}"));
    assert_eq!(
        ["weir.t.0", "weir.t.1"].map(|group| file(group, "tasks")),
        [worker(&weir)?, busy.id()].map(|id| id.to_string())
    );
    assert_eq!(["", "weir.t.0", "weir.t.1"].map(|group| file(group, "schemata")), [WHOLE_CACHE; 3]);
    let status = weir.ask("status --name t")?["cpus"].take();
    assert_eq!(status["remarks"], json!(["all 3 of resctrl's classes are in use, so some can only share"]));
    assert_eq!(status["functions"][1]["cache"]["group"], json!(null));
    assert_eq!(status["functions"][1]["cache"]["masks"], "4=7ff");
    let text = weir.text("status --name t")?;
    assert!(text.lines().any(|line| line.starts_with("calm ") && line.ends_with(" 0  4=7ff")), "{text}");
    machine.set("fs/resctrl/weir.t.0/mon_data/mon_L3_04/llc_occupancy", "Unavailable")?;
    // Six and a half ways, where an even share would be under four.
    machine.set("fs/resctrl/weir.t.1/mon_data/mon_L3_04/llc_occupancy", 6500)?;

    // More cache does this function no good, so each search is soon over. The switch is held still to be looked at.
    let carved =
        |own: u32| [0x7ff ^ own, 0x7ff ^ own, own].map(|mask| WHOLE_CACHE.replace("4=7ff", &format!("4={mask:x}")));
    let mut polls = 0;
    wait_until("it has seven ways or more", || {
        polls += 1;
        let own = file("weir.t.1", "schemata");
        assert!([0xf, 0x1f, 0x3f].map(carved).iter().all(|masks| masks[2] != own), "it got less than it fills");
        let _ = busy.signal(if polls % 150 < 100 { libc::SIGCONT } else { libc::SIGSTOP });
        let is_carved = || {
            [0x7f, 0xff, 0x1ff].map(carved).contains(&["", "weir.t.0", "weir.t.1"].map(|group| file(group, "schemata")))
        };
        is_carved() && weir.process.freeze().is_ok() && (is_carved() || weir.process.signal(libc::SIGCONT).is_err())
    })?;
    busy.signal(libc::SIGSTOP)?;
    weir.process.crash()?;

    let weir = machine.start("--name t")?;
    assert_eq!(file("", "schemata"), WHOLE_CACHE);
    assert!(["weir.t.0", "weir.t.1"].iter().all(|group| !machine.path("fs/resctrl").join(group).exists()));
    assert_eq!(affinity(busy.id()), affinity(std::process::id()));
    assert_eq!(weir.ask("status --name t")?.get("cpus"), None);
    Ok(())
}
