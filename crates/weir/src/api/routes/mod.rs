//! The table of routes, and the two things that are made of it: the router and the OpenAPI description.

mod capture;
mod conversations;
mod detectors;
mod events;
mod fabric;
mod learning;
mod metrics;
mod portal;
mod quarantine;
mod reading;
mod steering;
#[cfg(test)]
mod surface;
mod wan;

pub(super) use reading::parse_cursor;

use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter};
use axum::{Extension, Json, Router, middleware};
use utoipa::openapi::path::{Operation, Parameter, ParameterIn, PathItem};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, ResponseBuilder, SecurityRequirement};

use super::call::{Call, Refusal};
use super::gate::{self, Access, Terms};
use super::page;
use crate::control::Failure;
use crate::controller::Office;
use crate::daemon::Daemon;
use crate::events::Feed;

struct Route {
    access: Access,
    /// Of this route alone. It says the method and the path.
    description: fn() -> OpenApi,
    handler: fn(MethodFilter) -> MethodRouter,
}

/// A handler that has a `#[utoipa::path]`, and who may call it.
macro_rules! route {
    ($access:ident, $($handler:ident)::+) => {{
        #[derive(utoipa::OpenApi)]
        #[openapi(paths($($handler)::+))]
        struct Description;
        let description = <Description as utoipa::OpenApi>::openapi;
        Route { access: Access::$access, description, handler: |method| axum::routing::on(method, $($handler)::+) }
    }};
}

const OF_SWITCH: &[Route] = &[
    route!(Read, openapi),
    route!(Read, reading::status),
    route!(Read, wan::status),
    route!(Read, reading::connections),
    route!(Read, reading::identities),
    route!(Read, reading::trace),
    route!(Read, reading::why),
    route!(Read, reading::history),
    route!(Read, learning::learn),
    route!(Read, conversations::conversations),
    route!(Read, detectors::detectors),
    route!(Read, events::events),
    route!(Read, events::alerts),
    route!(Read, metrics::metrics),
    route!(Read, quarantine::list),
    route!(Admin, quarantine::release),
    route!(Admin, capture::capture),
    route!(Admin, steering::reload),
    route!(Admin, steering::confirm),
    route!(Admin, steering::add_port),
    route!(Admin, steering::remove_port),
    route!(Admin, steering::set_queues),
    route!(Admin, steering::remove_queues),
    route!(Admin, steering::stop),
];

const OF_FABRIC: &[Route] = &[
    route!(Read, openapi),
    route!(Read, fabric::status),
    route!(Read, fabric::topology),
    route!(Read, fabric::why),
    route!(Read, events::events),
    route!(Read, events::alerts),
    route!(Read, fabric::metrics::metrics),
    route!(Read, portal::users),
    route!(Read, portal::grants),
    route!(Read, portal::audit),
    route!(Admin, portal::set_user),
    route!(Admin, portal::remove_user),
    route!(Admin, portal::revoke),
    route!(Read, fabric::shared::identities),
    route!(Read, fabric::shared::quarantine),
    route!(Admin, fabric::shared::release),
    route!(Admin, fabric::reload),
    route!(Admin, steering::stop),
];

pub fn of_switch(daemon: &Arc<Daemon>) -> Router {
    let unknown = "there is no such path; /v1/openapi.json lists them";
    router(page::of_switch(), OF_SWITCH, unknown, &daemon.events.feed).layer(Extension(Arc::clone(daemon)))
}

pub fn of_fabric(office: &Arc<Office>) -> Router {
    let unknown = "this is a controller, which has no such path; ask a switch, or see /v1/openapi.json";
    router(page::of_fabric(), OF_FABRIC, unknown, &office.journal.feed).layer(Extension(Arc::clone(office)))
}

fn router(mut router: Router, routes: &'static [Route], unknown: &'static str, feed: &Arc<Feed>) -> Router {
    for &Route { access, description, handler } in routes {
        for (path, item) in &mut description().paths.paths {
            for (method, operation) in operations(item) {
                let is_query =
                    |it: &RefOr<Parameter>| matches!(it, RefOr::T(it) if it.parameter_in == ParameterIn::Query);
                let has_query = operation.parameters.iter().flatten().any(is_query);
                let terms = Terms { access, has_query, has_body: operation.request_body.is_some() };
                let gate = middleware::from_fn(move |call, request, next| gate::admit(terms, call, request, next));
                router = router.route(path, handler(method).route_layer(gate));
            }
        }
    }
    let unknown = async move || Refusal::new(StatusCode::NOT_FOUND, unknown);
    let wrong_method = async |request: Request| {
        Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("this path takes no {}", request.method()))
    };
    let router = router.fallback(unknown).method_not_allowed_fallback(wrong_method);
    router
        .layer(middleware::from_fn(gate::screen))
        .layer(Extension(Arc::clone(feed)))
        .layer(Extension(Arc::new(routes)))
}

/// This description
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = OK, description = "OpenAPI 3.1", body = Object)))]
async fn openapi(Call(_, routes): Call<&'static [Route]>) -> Response {
    Json(describe(&routes)).into_response()
}

fn describe(routes: &[Route]) -> OpenApi {
    #[derive(utoipa::OpenApi)]
    #[openapi(info(title = "weir"), components(schemas(Failure)))]
    struct Frame;
    let mut whole = <Frame as utoipa::OpenApi>::openapi();
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    whole.components.get_or_insert_default().add_security_scheme("token", scheme);
    let failure = Content::new(Some(Ref::from_schema_name("Failure")));
    let failure = ResponseBuilder::new().description("Why it failed").content("application/json", failure).build();
    for route in routes {
        let mut part = (route.description)();
        for (_, operation) in part.paths.paths.values_mut().flat_map(operations) {
            let role = if route.access == Access::Admin { "admin" } else { "read" };
            (operation.tags, operation.security) = (None, Some(vec![SecurityRequirement::new("token", [role])]));
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
        for (name, schema) in part.components.iter().flat_map(|components| &components.schemas) {
            let known = whole.components.as_ref().and_then(|components| components.schemas.get(name));
            debug_assert!(known.is_none_or(|known| known == schema), "two bodies are named {name}");
        }
        whole.merge(part);
    }
    whole
}

fn operations(item: &mut PathItem) -> impl Iterator<Item = (MethodFilter, &mut Operation)> {
    let methods = [MethodFilter::GET, MethodFilter::POST, MethodFilter::PUT, MethodFilter::DELETE];
    let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.delete];
    methods.into_iter().zip(operations).filter_map(|(method, operation)| Some((method, operation.as_mut()?)))
}
