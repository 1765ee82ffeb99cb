//! `--param NAME=VALUE`.

use tamis_client::Params;
use tamis_wire::filter::typed_params;

/// A value as it was typed. The filter decides whether it is a number, a date or text.
#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    value: String,
}

pub fn assignment(text: &str) -> Result<Assignment, &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, as in floor=100")?;
    Ok(Assignment { name: name.trim().trim_start_matches(':').to_owned(), value: value.to_owned() })
}

/// The parameters that `filter` names.
pub fn for_filter(filter: &str, assignments: &[Assignment]) -> Params {
    typed_params(filter, assignments.iter().map(|Assignment { name, value }| (&name[..], &value[..])))
}

#[cfg(test)]
mod tests {
    use tamis_client::Param;

    use super::*;

    fn values(filter: &str, given: &[&str]) -> Option<Vec<String>> {
        let given: Vec<_> = given.iter().map(|text| assignment(text).unwrap()).collect();
        let text =
            |param: &Param| if let Param::Untyped(text) = param { text.clone() } else { panic!("{param:?}") };
        for_filter(filter, &given).get("x").map(|values| values.iter().map(text).collect())
    }

    #[test]
    fn only_a_parameter_after_in_is_a_list() {
        assert_eq!(values("a = :x", &["x=Castaic, CA"]).unwrap(), ["Castaic, CA"]);
        assert_eq!(values("origin = :x", &["x=1", "x=a=b"]).unwrap(), ["a=b"]);
        assert_eq!(
            values("a not in :x", &["x=IBM, AAPL", "x=O'Neil,B"]).unwrap(),
            ["IBM", "AAPL", "O'Neil", "B"]
        );
        assert_eq!(values("a IN (:x)", &["x=('a,b', 'it''s, so')"]).unwrap(), ["a,b", "it's, so"]);
        assert_eq!(values("a IN /* a list */ :x", &["x=1,2"]).unwrap(), ["1", "2"]);
        assert_eq!(values("a = ':x' -- :x", &["x=1"]), None);
        assert_eq!(values("a = :xy", &["x=1"]), None);
    }
}
