//! A model as JSON.

use serde::Deserialize;

use super::Model;

pub const VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("it has format version {0}, and this weir reads version {VERSION}")]
    Version(u64),
    #[error("it is damaged: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("it is damaged: its vocabulary is too long or out of order")]
    Vocabulary,
}

impl Model {
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(self)
    }

    pub fn from_json(json: &[u8]) -> Result<Self, ModelError> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        // Another version may have any shape, and is not to be called damaged for that.
        let Header { version } = serde_json::from_slice(json)?;
        if version != VERSION {
            return Err(ModelError::Version(version));
        }
        let model: Self = serde_json::from_slice(json)?;
        if model.vocabulary.is_sound() { Ok(model) } else { Err(ModelError::Vocabulary) }
    }
}
