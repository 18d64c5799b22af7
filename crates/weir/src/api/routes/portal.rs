//! Routes for a controller's portal: its users, its grants and its audit log.

use crate::api::call::{Body, Call, InPath, Query, Refusal, Reply};
use crate::controller::Office;
use crate::controller::portal::{Accounts, AuditLog, AuditQuery, Grants, NewAccount, hash_password, status_of};
use crate::controller::steward::View;

fn refusal(error: anyhow::Error) -> Refusal {
    match error.downcast_ref().map(status_of) {
        Some(status) => Refusal::new(status, error),
        None => super::fabric::refusal(Into::into)(error),
    }
}

/// The portal's local users
#[utoipa::path(get, path = "/v1/portal/users", responses((status = OK, description = "All of them, by name", body = Accounts)))]
pub async fn users(call: Call<Office>) -> Reply {
    call.json(|office| office.steward.consult(Accounts::of).map_err(refusal)).await
}

/// Add a user, or replace one's password and groups
#[utoipa::path(
    put, path = "/v1/portal/users/{name}", params(("name" = String, Path, description = "The user's")),
    request_body = NewAccount, responses((status = OK, description = "What was logged", body = AuditLog))
)]
pub async fn set_user(call: Call<Office>, InPath(name): InPath<String>, Body(account): Body<NewAccount>) -> Reply {
    call.json(move |office| {
        let hash = hash_password(&account.password).map_err(Refusal::bad)?;
        let set = |View { ledger, policy, now }: View| ledger.set_user(policy, &name, hash, &account.groups, now);
        office.steward.commit(set).map(AuditLog::from).map_err(refusal)
    })
    .await
}

/// Remove a user, and end the user's grants
#[utoipa::path(
    delete, path = "/v1/portal/users/{name}", params(("name" = String, Path, description = "The user's")),
    responses((status = OK, description = "What was logged", body = AuditLog))
)]
pub async fn remove_user(call: Call<Office>, InPath(name): InPath<String>) -> Reply {
    let remove = move |view: View| view.ledger.remove_user(&name, view.now);
    call.json(|office| office.steward.commit(remove).map(AuditLog::from).map_err(refusal)).await
}

/// The grants in force, and the requests that wait for approval
#[utoipa::path(get, path = "/v1/portal/grants", responses((status = OK, description = "The oldest first", body = Grants)))]
pub async fn grants(call: Call<Office>) -> Reply {
    call.json(|office| office.steward.consult(Grants::of).map_err(refusal)).await
}

/// End a grant or a request
#[utoipa::path(
    delete, path = "/v1/portal/grants/{id}", params(("id" = u64, Path, description = "The grant's")),
    responses((status = OK, description = "What was logged", body = AuditLog))
)]
pub async fn revoke(call: Call<Office>, InPath(id): InPath<u64>) -> Reply {
    let revoke = move |view: View| view.ledger.revoke(id, view.now);
    call.json(move |office| office.steward.commit(revoke).map(AuditLog::from).map_err(refusal)).await
}

/// The portal's audit log
#[utoipa::path(
    get, path = "/v1/portal/audit", params(AuditQuery),
    responses((status = OK, description = "The entries that are kept", body = AuditLog))
)]
pub async fn audit(call: Call<Office>, Query(query): Query<AuditQuery>) -> Reply {
    call.json(move |office| query.answer(&office.steward).map_err(refusal)).await
}
