//! The settings that travel with a shim's weights.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::base::{Error, Result};

/// A shim's settings, by name. A value is anything that JSON can hold.
///
/// ```
/// let mut config = fedkern_runtime::shim::Config::default();
/// config.insert("window", [50, 3])?;
/// assert_eq!(config.get("window")?, Some(vec![50, 3]));
/// assert_eq!(config.get::<f32>("gain")?, None);
/// assert!(config.get::<String>("window").is_err());
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config(pub(super) Map<String, Value>);

impl Config {
    /// The value of that key, if there is one. One of another type is an error.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.0.get(key).map(T::deserialize).transpose().map_err(|cause| refusal(key, cause))
    }

    /// Sets a key, or replaces its value.
    pub fn insert(&mut self, key: &str, value: impl Serialize) -> Result<()> {
        self.0.insert(key.into(), serde_json::to_value(value).map_err(|cause| refusal(key, cause))?);
        Ok(())
    }

    /// Removes a key, and tells whether it was there.
    pub fn remove(&mut self, key: &str) -> bool {
        self.0.shift_remove(key).is_some()
    }

    /// The keys, in the order in which they were first set.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

fn refusal(key: &str, cause: serde_json::Error) -> Error {
    Error::setting("config", format!("key `{key}`: {cause}"))
}
