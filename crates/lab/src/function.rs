//! Network functions in namespaces of their own.
