//! Hashing passwords, and signing in with them.

use std::net::IpAddr;
use std::sync::Mutex;

use anyhow::{Result, anyhow, ensure};
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use axum::http::StatusCode;
use weir_controller::portal::{Attempts, Refusal, Throttle, User, user_name};
use weir_wire::locks::lock;

use super::Rebuff;
use crate::api::random_token;
use crate::controller::events::SignIn;
use crate::controller::steward::Steward;

const LENGTHS: std::ops::RangeInclusive<usize> = 10..=256;
const WRONG: Rebuff = Rebuff(StatusCode::FORBIDDEN, "the name or the password is wrong");

/// Held for each hash, since one takes 19 MiB and a core.
static HASHING: Mutex<()> = Mutex::new(());

/// Argon2id, with 19 MiB and two passes.
pub fn hash_password(password: &str) -> Result<String> {
    let (least, most) = (LENGTHS.start(), LENGTHS.end());
    ensure!(LENGTHS.contains(&password.chars().count()), "a password has {least} to {most} characters");
    let _turn = lock(&HASHING);
    Ok(Argon2::default().hash_password(password.as_bytes()).map_err(|error| anyhow!("{error}"))?.to_string())
}

fn fits(password: &str, hash: &str) -> bool {
    let _turn = lock(&HASHING);
    PasswordHash::new(hash).is_ok_and(|hash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok())
}

pub struct Doorman {
    /// Held while a password is tried, so that attempts at the same time count like any others.
    attempts: Mutex<Attempts>,
    /// For a name without an account, which so takes as long as one with.
    decoy: String,
    /// Of each user, since each is a write to the store.
    successes: Mutex<Throttle<String>>,
}

impl Doorman {
    pub fn new() -> Result<Self> {
        let successes = Mutex::new(Throttle::new(30, 10));
        Ok(Self { attempts: Mutex::default(), successes, decoy: hash_password(&random_token()?)? })
    }

    pub fn sign_in(
        &self,
        steward: &Steward,
        name: &str,
        password: &str,
        address: IpAddr,
        session: &str,
        now: u64,
    ) -> Result<()> {
        let name = user_name(name.trim()).map_err(|_| WRONG)?;
        let user = steward.consult(|view| view.ledger.users.get(&name).cloned())?;
        let is_regular = user.as_ref().is_some_and(|user| user.addresses.contains(&address));
        let mut attempts = lock(&self.attempts);
        ensure!(attempts.allows(&name, address, is_regular, now), Refusal::TooOften);
        let is_right = fits(password, user.as_ref().map_or(&self.decoy, |user| &user.hash));
        let Some(User { hash, .. }) = user.as_ref().filter(|_| is_right) else {
            attempts.fail(&name, address, is_regular, now);
            let is_last = !attempts.allows(&name, address, is_regular, now);
            // A name without an account may be a password in the wrong field.
            steward.report(&SignIn::SignInFailed { user: user.map(|_| &*name), address, limited: is_last });
            return Err(WRONG.into());
        };
        drop(attempts);
        lock(&self.successes).take(name.clone(), now)?;
        steward.commit(|view| view.ledger.sign_in(&name, hash, session, address, view.now))?;
        steward.report(&SignIn::SignedIn { user: &name, address });
        Ok(())
    }
}
