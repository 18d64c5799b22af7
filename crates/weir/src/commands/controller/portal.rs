//! `weir controller user`, `grants` and `audit`: the portal, for its administrator.

use std::io::{self, BufRead, IsTerminal, Read};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use hyper::Method;
use weir_controller::portal::user_name;
use weir_openflow::printable;

use super::run::DEFAULT_NAME;
use crate::control::Instance;
use crate::controller::portal::{Accounts, AuditEntry, AuditLog, AuditQuery, Granted, Grants, NewAccount};
use crate::history::Time;
use crate::output::{counted, report, table};

const MAX_LINE: u64 = 4096;

#[derive(clap::Args)]
#[command(mut_arg("name", |arg| arg.help("The controller's name [default: controller]")))]
pub struct Target {
    #[command(flatten)]
    instance: Instance,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Args)]
pub struct UserArgs {
    #[command(subcommand)]
    request: UserRequest,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum UserRequest {
    /// Add a user, or replace one's password and groups. The password is asked for, or read from standard input
    Add {
        /// The name with which the user signs in
        #[arg(value_parser = user_name)]
        user: String,
        /// Groups of the policy's `portal`
        #[arg(long = "group", value_name = "GROUP,…", value_delimiter = ',')]
        groups: Vec<String>,
    },
    /// Remove a user, and end the user's grants
    Del {
        /// The user's name
        #[arg(value_parser = user_name)]
        user: String,
    },
    /// List the users
    List,
}

#[derive(clap::Args)]
pub struct GrantArgs {
    #[command(subcommand)]
    request: Option<GrantRequest>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum GrantRequest {
    /// List the grants, and the requests that wait for approval. This is the default
    List,
    /// End one, and cut its connections
    Revoke {
        /// Its number in the list
        id: u64,
    },
}

#[derive(clap::Args)]
pub struct AuditArgs {
    #[command(flatten)]
    query: AuditQuery,
    #[command(flatten)]
    target: Target,
}

pub fn user(UserArgs { request, target: Target { instance, json } }: UserArgs) -> Result<ExitCode> {
    let (instance, path) = (instance.or_named(DEFAULT_NAME), |user| format!("/v1/portal/users/{user}"));
    match request {
        UserRequest::Add { user, groups } => {
            // Nobody should type a password for a controller that cannot take it.
            let _: Accounts = instance.get("/v1/portal/users", ())?;
            logged(json, instance.send(Method::PUT, &path(user), NewAccount { password: password()?, groups })?)
        }
        UserRequest::Del { user } => logged(json, instance.send(Method::DELETE, &path(user), ())?),
        UserRequest::List => {
            let accounts: Accounts = instance.get("/v1/portal/users", ())?;
            report(json, &accounts, |out| {
                writeln!(out, "{}", counted(accounts.users.len(), "user"))?;
                let rows =
                    accounts.users.iter().map(|user| [&user.name, &user.groups.join(", ")].map(|text| printable(text)));
                table(out, ["USER", "GROUPS"], 0..0, rows)
            })
        }
    }
}

pub fn grants(GrantArgs { request, target: Target { instance, json } }: GrantArgs) -> Result<ExitCode> {
    let instance = instance.or_named(DEFAULT_NAME);
    if let Some(GrantRequest::Revoke { id }) = request {
        return logged(json, instance.send(Method::DELETE, &format!("/v1/portal/grants/{id}"), ())?);
    }
    let all: Grants = instance.get("/v1/portal/grants", ())?;
    let row = |Granted { id, user, rule, address, until, approver, .. }: &Granted| {
        let (until, approver) = (until.map_or("waiting".into(), moment), approver.clone().unwrap_or_default());
        [id.to_string(), user.clone(), rule.clone(), address.to_string(), until, approver].map(|text| printable(&text))
    };
    report(json, &all, |out| {
        writeln!(out, "{}", counted(all.grants.len(), "grant"))?;
        table(out, ["ID", "USER", "RULE", "ADDRESS", "UNTIL", "APPROVER"], 0..1, all.grants.iter().map(row))
    })
}

pub fn audit(AuditArgs { query, target: Target { instance, json } }: AuditArgs) -> Result<ExitCode> {
    logged(json, instance.or_named(DEFAULT_NAME).get("/v1/portal/audit", query)?)
}

fn logged(json: bool, log: AuditLog) -> Result<ExitCode> {
    report(json, &log, |out| log.entries.iter().try_for_each(|entry| writeln!(out, "{}", printable(&line(entry)))))
}

fn line(AuditEntry { number, time, act, user, by, grant, rule, address, seconds, groups }: &AuditEntry) -> String {
    let details = [
        rule.clone(),
        address.map(|address| format!("at {address}")),
        seconds.map(|seconds| format!("for {}", humantime::format_duration(std::time::Duration::from_secs(seconds)))),
        by.as_ref().filter(|&by| by != user).map(|by| format!("by {by}")),
        grant.map(|grant| format!("(grant {grant})")),
        groups.as_ref().filter(|groups| !groups.is_empty()).map(|groups| format!("in {}", groups.join(", "))),
    ];
    let details = String::from_iter(details.into_iter().flatten().map(|detail| format!(" {detail}")));
    format!("{number:>5}  {}  {act:12}  {user}{details}", moment(*time))
}

fn moment(time: Time) -> String {
    String::from(time).replace(".000000", "")
}

fn password() -> Result<String> {
    if !io::stdin().is_terminal() {
        let mut line = String::new();
        io::stdin().lock().take(MAX_LINE).read_line(&mut line).context("cannot read the password")?;
        return Ok(line.trim_end_matches(['\r', '\n']).into());
    }
    let terminal = console::Term::stderr();
    ensure!(terminal.is_term(), "cannot ask for the password while standard error is redirected");
    let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
    let password = ask("Password: ")?;
    ensure!(ask("Again: ")? == password, "the two passwords differ");
    Ok(password)
}
