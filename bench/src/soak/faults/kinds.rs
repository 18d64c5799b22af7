//! Each kind of fault: how it is made, what it may cost, and how it is known to have happened.

use anyhow::{Result, ensure};
use serde_json::Value;
use weir_lab::read_events;

use super::Conductor;
use crate::soak::plan::{self, CLIENT, POLICY_FILE, SERVER, SIGNATURE_FILE, VAULT, port};
use crate::soak::probes::Probe;
use crate::soak::site::{Kind, LOG_DISK, STATE_DISK};
use crate::soak::traffic::Service;
use crate::soak::weather::Harm;

/// The place among the daemons of the one that reads the policy.
const READER: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Fault {
    Reload,
    Hangup,
    BrokenFile,
    LinkFlap,
    FullLog,
    FullState,
    KillSwitch,
    RestartSwitch,
    KillController,
    FreezeController,
}

impl Fault {
    pub fn of(kind: Kind) -> Vec<Self> {
        let own: &[Self] = match kind {
            Kind::SteadySwitch => &[],
            Kind::KilledSwitch => &[Self::KillSwitch, Self::RestartSwitch],
            Kind::KilledController => &[Self::KillController, Self::FreezeController],
            Kind::SteadyController => &[Self::KillSwitch, Self::RestartSwitch, Self::FreezeController],
        };
        [&[Self::Reload, Self::Hangup, Self::BrokenFile, Self::LinkFlap, Self::FullLog, Self::FullState], own].concat()
    }
}

impl Conductor<'_> {
    pub(super) fn strike(&mut self, fault: Fault) -> Result<()> {
        // A controller puts no policy in force, and begins no term, that it cannot store.
        if self.is_fabric()
            && matches!(fault, Fault::Reload | Fault::Hangup | Fault::BrokenFile | Fault::KillController)
        {
            self.free(STATE_DISK)?;
        }
        match fault {
            // One changes the policy, and the other takes the change back.
            Fault::Reload => (0..2).try_for_each(|_| self.reload()),
            Fault::Hangup => self.hang_up(),
            Fault::BrokenFile => self.offer_broken_file(),
            Fault::LinkFlap => self.flap(),
            Fault::FullLog => self.fill_log(),
            Fault::FullState => self.with_full(STATE_DISK, |_| Ok(())),
            Fault::KillSwitch => self.kill_switch(),
            Fault::RestartSwitch => self.restart_switch(),
            Fault::KillController => self.kill_controller(),
            Fault::FreezeController => self.freeze_controller(),
        }
    }

    /// Writes the next revision, which may come into force at any moment from now.
    fn edit(&mut self) -> Result<()> {
        self.revision += 1;
        self.note(format_args!("  revision {}", self.revision));
        self.scene.probes.deny(false);
        self.scene.site.write(SIGNATURE_FILE, &plan::signatures(self.revision))?;
        self.scene.site.write(POLICY_FILE, &plan::policy(self.is_fabric(), self.revision))
    }

    /// The file is in force: revocable probes now either fail the run, or must get as far as the kernel path.
    fn hold_to_file(&self) -> Result<()> {
        if !plan::allows_revocable(self.revision) {
            self.scene.probes.deny(true);
            return Ok(());
        }
        self.await_probes("once the policy allows it", Probe::is_revocable)?;
        self.await_kernel(port::REVOCABLE)
    }

    /// Until every switch has this port's connections of both families in the kernel.
    pub(super) fn await_kernel(&self, port: u16) -> Result<()> {
        self.switches().try_for_each(|index| {
            self.wait(&format!("the kernel of {} has port {port}", self.daemons[index].name), || {
                let listed: Value =
                    serde_json::from_str(&self.command(&format!("connections --json --port {port}"), index)?)?;
                let connections = listed["connections"].as_array().into_iter().flatten();
                Ok(connections.filter(|it| it["offloaded"] == true && it["dest_port"] == port).count() >= 2)
            })
        })
    }

    fn reload(&mut self) -> Result<()> {
        self.edit()?;
        self.command("reload", READER)?;
        self.hold_to_file()?;
        // A fabric's switches read the signatures for themselves.
        (1..self.daemons.len()).try_for_each(|switch| self.command("reload", switch).map(drop))
    }

    fn reloads(&self, outcome: &str) -> Result<Option<u64>> {
        Ok(self.daemons[READER].status()?["reloads"][outcome].as_u64())
    }

    fn hang_up(&mut self) -> Result<()> {
        let before = self.reloads("applied")?;
        self.edit()?;
        self.daemons[READER].signal(libc::SIGHUP)?;
        self.wait("the reload is counted", || Ok(self.reloads("applied")? > before))?;
        self.await_fabric()?;
        self.hold_to_file()
    }

    fn offer_broken_file(&mut self) -> Result<()> {
        let (site, before) = (&self.scene.site, self.reloads("refused")?);
        let broken = plan::broken_policies(self.is_fabric());
        site.write(POLICY_FILE, &broken[self.random.usize(..broken.len())])?;
        ensure!(self.command("reload", READER).is_err(), "a broken file was accepted");
        ensure!(self.reloads("refused")? > before, "the refusal was not counted");
        self.pause(100..1000)?;
        site.write(POLICY_FILE, &plan::policy(self.is_fabric(), self.revision))?;
        self.command("reload", READER).map(drop)
    }

    /// Either end of any link goes down, up to three times in a row.
    fn flap(&mut self) -> Result<()> {
        let site = &self.scene.site;
        let ports = site.ports();
        let port = &ports[self.random.usize(..ports.len())];
        let hosts = [(CLIENT, &site.client), (SERVER, &site.server), (VAULT, &site.vault)];
        let (namespace, interface) = match hosts.iter().find(|(number, _)| *port == format!("p{number}")) {
            Some((_, host)) if self.random.bool() => (&***host, "eth0"),
            _ => (site.switch(), port.as_str()),
        };
        self.note(format_args!("  {interface}, on the link of {port}"));
        self.scene.weather.excuse(Harm::Packets);
        for nth in 0..self.random.u8(1..=3) {
            namespace.run(&format!("ip link set {interface} down"))?;
            if nth == 0 {
                self.wait(&format!("weir sees that {port} is down"), || Ok(!self.is_up(port)?))?;
            }
            self.pause(0..600)?;
            namespace.run(&format!("ip link set {interface} up"))?;
            self.pause(0..200)?;
        }
        self.wait(&format!("weir sees that {port} is up"), || self.is_up(port))?;
        // Linux tells of a change of carrier up to a second late, and only then do hosts and far switches act on it.
        self.pause(1200..1500)
    }

    fn is_up(&self, interface: &str) -> Result<bool> {
        let statuses = self.switches().map(|index| self.daemons[index].status()).collect::<Result<Vec<_>>>()?;
        let mut ports = statuses.iter().filter_map(|status| status["ports"].as_array()).flatten();
        Ok(ports.any(|port| port["interface"] == interface && port["link"] == "up"))
    }

    /// Keeps the disk full through `confirm`, a pause and the next fault.
    fn with_full(&mut self, disk: &'static str, confirm: impl Fn(&Self) -> Result<()>) -> Result<()> {
        if self.full_disks.contains(&disk) {
            return Ok(());
        }
        self.full_disks.push(disk);
        self.scene.site.fill(disk)?;
        confirm(self)?;
        self.pause(0..3000)?;
        self.scene.site.fill(disk)?;
        self.strike_next()?;
        self.free(disk)
    }

    fn free(&mut self, disk: &str) -> Result<()> {
        let Some(index) = self.full_disks.iter().position(|&full| full == disk) else { return Ok(()) };
        self.full_disks.remove(index);
        self.note(format_args!("  the {disk} disk is freed"));
        self.scene.site.free(disk)
    }

    fn fill_log(&mut self) -> Result<()> {
        let site = &self.scene.site;
        self.with_full(LOG_DISK, |this| {
            this.daemons.iter().try_for_each(|daemon| {
                this.wait(&format!("{} says that it cannot write events", daemon.name), || {
                    // A rotation frees room.
                    site.fill(LOG_DISK)?;
                    Ok(daemon.status()?["events_error"].is_string())
                })
            })
        })?;
        for daemon in self.daemons.iter().filter(|_| !self.full_disks.contains(&LOG_DISK)) {
            let what = format!("{} writes events again", daemon.name);
            self.wait(&what, || Ok(daemon.status()?["events_error"].is_null()))?;
            // A process that is killed may leave half a line. The older file is one that no rotation is about to move.
            let log = site.path(LOG_DISK).join(format!("{}.json.1", daemon.name));
            if daemon.is_steady && self.random.u8(..4) == 0 && log.exists() {
                read_events(&log)?;
            }
        }
        Ok(())
    }

    /// Before a daemon ends, since it may have begun after the last reading.
    fn note_bpf_objects(&mut self, index: usize) {
        self.daemons[index].id().into_iter().for_each(|process| self.gauges.bpf.note_those_of(process));
    }

    /// A third of the kills come in the middle of a reload, and a third before an edit that the next start finds.
    fn kill(&mut self, index: usize) -> Result<()> {
        self.note(format_args!("  {}", self.daemons[index].name));
        self.note_bpf_objects(index);
        let timing = if index == READER { self.random.u8(..3) } else { 0 };
        if timing == 1 {
            self.edit()?;
            self.daemons[index].signal(libc::SIGHUP)?;
            self.pause(0..30)?;
        }
        self.daemons[index].kill()?;
        if timing == 2 { self.edit() } else { Ok(()) }
    }

    /// Half of the starts are cut short by another kill.
    fn revive(&mut self, index: usize) -> Result<()> {
        let network = &self.scene.site.network;
        if self.random.bool() {
            self.note(format_args!("  killed while it starts"));
            self.daemons[index].launch(network)?;
            self.pause(0..150)?;
            self.note_bpf_objects(index);
            self.daemons[index].kill()?;
        }
        self.daemons[index].start(network)?;
        self.await_fabric()?;
        self.hold_to_file()
    }

    fn await_transfers_in_kernel(&self) -> Result<()> {
        let lasting = self.scene.flows.iter().filter(|flow| matches!(flow.is_lost_with(), Harm::AllConnections));
        lasting.map(|flow| flow.port()).try_for_each(|port| self.await_kernel(port))
    }

    fn kill_switch(&mut self) -> Result<()> {
        let index = self.random.usize(self.switches());
        self.await_transfers_in_kernel()?;
        self.scene.weather.excuse(Harm::EngineConnections);
        self.kill(index)?;
        self.await_flows(|flow| flow.service == Service::Plain)?;
        self.pause(0..2000)?;
        self.revive(index)
    }

    /// By SIGTERM, which keeps every connection if the state can be saved.
    fn restart_switch(&mut self) -> Result<()> {
        let index = self.random.usize(self.switches());
        self.note(format_args!("  {}", self.daemons[index].name));
        self.await_transfers_in_kernel()?;
        let can_save = !self.full_disks.contains(&STATE_DISK);
        self.scene.weather.excuse(if can_save { Harm::Packets } else { Harm::EngineConnections });
        self.note_bpf_objects(index);
        self.daemons[index].signal(libc::SIGTERM)?;
        self.daemons[index].await_exit(!self.full_disks.is_empty())?;
        self.pause(0..1000)?;
        self.daemons[index].start(&self.scene.site.network)
    }

    /// Nothing may be lost: the switches know all the hosts.
    fn kill_controller(&mut self) -> Result<()> {
        self.kill(READER)?;
        self.await_flows(|_| true)?;
        self.pause(0..5000)?;
        self.revive(READER)
    }

    fn freeze_controller(&mut self) -> Result<()> {
        self.daemons[READER].signal(libc::SIGSTOP)?;
        let frozen = self.pause(500..12_000).and_then(|()| self.await_flows(|_| true));
        let was_stopped = self.daemons[READER].is_stopped();
        self.daemons[READER].signal(libc::SIGCONT)?;
        ensure!(was_stopped, "the controller did not stop");
        frozen
    }
}
