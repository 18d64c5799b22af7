//! The entries of `nat` and `balancers`.

#[derive(Clone, Debug, Default)]
pub struct Translations {}
