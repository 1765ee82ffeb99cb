//! What the type check says when it refuses.

use std::fmt::Display;
use std::ops::Range;

use super::{Checker, Kind, Typed};
use crate::filter::FilterError;
use crate::filter::error::excerpt;
use crate::filter::lexer::spell;
use crate::filter::parser::Node;
use crate::nearest;

impl Checker<'_> {
    #[cold]
    pub(super) fn unlike(&self, left: &Typed, right: &Typed) -> FilterError {
        let (settled, odd) =
            if left.operand.is_fixed() || right.kind == Kind::Bytes { (right, left) } else { (left, right) };
        let cause = format!(
            "cannot compare `{}`, {}, with `{}`, {},",
            self.quote(left),
            left.kind.name(),
            self.quote(right),
            right.kind.name()
        );
        self.refuse(&odd.span, cause, settled.kind.advice())
    }

    #[cold]
    pub(super) fn unknown_field(&self, name: &str, node: &Node) -> FilterError {
        const LISTED: usize = 12;
        let names = || {
            self.schema.iter().filter(|&(id, _)| !self.schema.is_retired(id)).map(|(_, it)| it.name.as_str())
        };
        let shown = excerpt(name);
        let fields = match nearest(name, names()) {
            _ if let Some(new) = self.schema.new_name(name) => {
                format!("it has been renamed to `{}`.", spell(new))
            }
            Some(meant) => format!("did you mean `{}`?", spell(meant)),
            None if names().count() == 0 => "the type has no fields.".to_owned(),
            None => {
                let listed: Vec<_> = names().take(LISTED).map(|name| excerpt(&spell(name))).collect();
                format!(
                    "its fields are {}{}",
                    listed.join(", "),
                    if names().count() > LISTED { ", …" } else { "." }
                )
            }
        };
        let cause = format!("type `{}` has no field `{shown}`", self.schema.name());
        self.refuse(&node.span, cause, format!("{fields} For a string, write '{shown}'"))
    }

    #[cold]
    pub(super) fn unknown_param(&self, name: &str, node: &Node) -> FilterError {
        let suggestion = match nearest(name, self.params.iter().map(|(name, _)| name)) {
            Some(meant) => format!("did you mean `:{}`?", excerpt(meant)),
            None => "give it a value along with the filter".to_owned(),
        };
        self.refuse(&node.span, format!("parameter `:{}` has no value", excerpt(name)), suggestion)
    }

    pub(super) fn quote(&self, value: &Typed) -> String {
        excerpt(&self.text[value.span.clone()])
    }

    #[cold]
    pub(super) fn refuse(
        &self,
        span: &Range<usize>,
        cause: impl Display,
        suggestion: impl Display,
    ) -> FilterError {
        FilterError::new(self.text, span.clone(), cause, suggestion)
    }
}
