//! An operation that is a request to an HTTP server, and the servers of a scenario.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::located::Located;
use crate::value::Value;

/// A request. A word in capitals that names an argument is replaced by it, wherever it stands.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpRequest {
    /// The method and the path, as in "POST /nodes/NODE/move".
    pub http: String,
    /// The body, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub json: Option<serde_json::Value>,
    /// The body, as a form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub form: Option<BTreeMap<String, String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The name of the server, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Server {
    /// The command that starts it. PORT stands for the port that it is to listen on.
    pub(crate) run: String,
}

/// `value` as a `T`. `name` is its key.
pub(crate) fn typed<T: for<'a> Deserialize<'a>>(
    name: &str,
    value: &Value,
    line: usize,
) -> Result<T, Error> {
    let read = serde_json::to_value(value).and_then(serde_json::from_value);
    read.map_err(|error| Error::new(format!("`{name}`: {error}")).at(line))
}

pub(crate) fn untyped(typed: &impl Serialize) -> Located<Value> {
    fn of(json: serde_json::Value) -> Value {
        use serde_json::Value as Json;
        match json {
            Json::Bool(flag) => Value::Flag(flag),
            Json::Number(number) => number
                .as_i64()
                .map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Integer),
            Json::String(text) => Value::Text(text),
            Json::Array(all) => {
                Value::List(all.into_iter().map(|one| Located::nowhere(of(one))).collect())
            }
            Json::Object(all) => Value::Table(
                all.into_iter().map(|(key, one)| (Located::nowhere(key), of(one))).collect(),
            ),
            // JSON has this for TOML's `nan`.
            Json::Null => Value::Float(f64::NAN),
        }
    }
    Located::nowhere(of(serde_json::json!(typed)))
}

impl HttpRequest {
    /// Its method and its path.
    pub fn target(&self) -> (&str, &str) {
        let (method, path) = self.http.trim().split_once(' ').unwrap_or_default();
        (method, path.trim_start())
    }

    /// Why no such request can be sent, if it cannot.
    pub(crate) fn mistake(&self) -> Option<String> {
        let (method, path) = self.target();
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let mut headers = self.headers.iter();
        if !is_name(method) || !path.starts_with('/') {
            Some("`http` must be a method and a path, as in \"POST /nodes/NODE/move\"".into())
        } else if self.json.is_some() && self.form.is_some() {
            Some("a request has `json` or `form`, and not both".into())
        } else {
            let bad =
                headers.find(|(name, value)| !is_name(name) || value.contains(char::is_control));
            bad.map(|(name, _)| {
                format!("the header `{name}` must be one word, with a value on one line")
            })
        }
    }
}
