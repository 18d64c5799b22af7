//! How many instances a function needs, and on which servers.
