//! What a controller and a weir switch say to each other beyond OpenFlow, as JSON in an experimenter message.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// From a later version. It is ignored.
    #[serde(other)]
    Unknown,
}
