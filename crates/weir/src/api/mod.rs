//! The HTTP API, by which commands and other programs ask and steer a running switch or controller.
//!
//! One thread runs the [`server`] for all clients. It only moves bytes: whatever may wait or take long is a [`Call`],
//! and runs on a thread of its own. A request passes the [`gate`] and then meets one of the [`routes`]. Their table
//! also makes the OpenAPI description, so no route can be missing from it.
//!
//! [`Call`]: call::Call

mod call;
pub mod fuzz;
mod gate;
mod page;
mod patience;
mod routes;
mod seats;
mod server;
mod tcp;
mod tokens;

pub use gate::{is_literal_host, read_body};
pub use routes::{of_fabric, of_switch};
pub use server::{Annex, Client, Listeners, Server};
pub use tcp::{ApiArgs, acceptor, bind_all, parse_address};
pub use tokens::random_token;
