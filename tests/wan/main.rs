//! Gateways with several links, in namespaces.
