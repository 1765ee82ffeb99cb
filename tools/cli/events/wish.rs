//! `TYPE[: FILTER]`, as `--subscribe` takes it.

use std::fmt;
use std::str::FromStr;

use tamis_wire::SchemaError;

/// One thing to subscribe to.
#[derive(Clone)]
pub struct Wish {
    pub type_name: String,
    /// Whether it is every type whose name starts so.
    pub is_prefix: bool,
    pub filter: String,
    /// Where the filter is in its file.
    pub line: Option<u64>,
}

impl Wish {
    /// One type, which is named whole.
    pub fn of(type_name: &str, filter: Option<&str>) -> Self {
        let filter = filter.unwrap_or_default().to_owned();
        Self { type_name: type_name.to_owned(), is_prefix: false, filter, line: None }
    }

    pub fn names(&self, type_name: &str) -> bool {
        if self.is_prefix { type_name.starts_with(&self.type_name) } else { type_name == self.type_name }
    }
}

impl FromStr for Wish {
    type Err = SchemaError;

    fn from_str(text: &str) -> Result<Self, SchemaError> {
        let (name, filter) =
            text.split_once(':').map_or((text.trim(), ""), |(name, filter)| (name.trim(), filter.trim()));
        let prefix = name.strip_suffix('*');
        let type_name =
            if prefix == Some("") { String::new() } else { super::type_name(prefix.unwrap_or(name))? };
        Ok(Self { type_name, is_prefix: prefix.is_some(), filter: filter.to_owned(), line: None })
    }
}

/// Its type, as messages name it.
impl fmt::Display for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}{}`", self.type_name, if self.is_prefix { "*" } else { "" })
    }
}
