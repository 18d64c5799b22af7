mod edges;
mod failures;
mod messages;
mod model;
mod rig;
mod routes;
