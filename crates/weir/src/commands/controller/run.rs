//! A controller, from its start to its last event.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};
use weir_datapath::privileges;

use crate::api::{self, ApiArgs, Listeners, Server};
use crate::control::{Instance, Reload};
use crate::controller::portal::PortalArgs;
use crate::controller::steward::Steward;
use crate::controller::store::StoreArgs;
use crate::controller::{Journal, ListenArgs, Office};
use crate::daemon::announce_ready;
use crate::events::EventArgs;
use crate::load::Loader;
use crate::output::note;
use crate::{files, paths};

pub const DEFAULT_NAME: &str = "controller";

#[derive(clap::Args)]
#[group(skip)]
#[command(
    mut_arg("name", |arg| arg.help("The controller's name, by which commands reach it [default: controller]")),
    mut_arg("events", |arg| arg.help("Write the alerts of all switches, and changes in the fabric, to this file, as JSON Lines")),
    mut_args(|arg| if ["records", "ipfix", "ipfix_timeout"].contains(&arg.get_id().as_str()) { arg.hide(true) } else { arg }),
)]
pub struct Args {
    /// The policy. SIGHUP and `weir reload` read it again
    #[arg(required = true)]
    policy: Option<PathBuf>,
    #[command(flatten)]
    instance: Instance,
    #[command(flatten)]
    openflow: ListenArgs,
    #[command(flatten)]
    events: EventArgs,
    #[command(flatten)]
    api: ApiArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    portal: PortalArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (path, instance) = (args.policy.context("name a policy")?, args.instance.or_named(DEFAULT_NAME));
    let (mut endings, reloads) = (Signals::new([SIGINT, SIGTERM])?, Signals::new([SIGHUP])?);
    let (name, loader) = (instance.name()?, Loader::default());
    let file = Office::read_policy(&loader, &path)?;
    paths::refuse_overwriting([&path].into_iter(), [("--events", args.events.path().filter(|&path| path != "-"))])?;
    files::warn_if_public(&path);
    let (unix, _socket_file) = instance.listen()?;
    privileges::appoint_deputy(privileges::FILES).context("cannot start")?;
    let (switches, journal) = (args.openflow.bind()?, Journal::open(&args.events)?);
    let steward = Steward::open(&args.store, &name, &loader, file)?;
    warn_if_not_steered(&steward.file().policy, &name);
    let tcp = args.api.listen(&steward.state_dir().token_file())?;
    let listeners = Listeners { unix, tcp, annex: args.portal.listen(&steward)? };
    crate::daemon::give_up_all_but(privileges::FILES);
    let office = Office::open(name, loader, steward, switches, journal)?;
    let server = serve(&office, listeners, reloads, &endings.handle());
    // `weir stop` closes the signals, and so ends the wait without one.
    server.iter().for_each(|_| _ = endings.forever().next());
    let closed = office.close();
    server.map(|server| server.close()).and(closed)?;
    Ok(ExitCode::SUCCESS)
}

fn serve(office: &Arc<Office>, listeners: Listeners, mut reloads: Signals, endings: &Handle) -> Result<Server> {
    office.steward.start(office.handle.clone())?;
    let reloaded = Arc::clone(office);
    // It reports its own outcome.
    let reload = move || reloads.forever().for_each(|_| drop(reloaded.reload(Reload::default())));
    weir_datapath::spawn("weir-reload".into(), reload).context("cannot start a thread")?;
    let server = Server::start(listeners, api::of_fabric(office), endings)?;
    announce_ready();
    Ok(server)
}

fn warn_if_not_steered(policy: &weir_policy::Policy, name: &str) {
    let Some(control) = policy.fabric.as_ref().and_then(|fabric| fabric.control.as_ref()) else { return };
    if !control.addresses.is_empty() && control.members.iter().all(|member| *member.name != *name) {
        note(format_args!("`fabric.control` has no member {name:?}, so its `address` will not lead here: see --name"));
    }
}
