//! From the text of an everyday filter straight to its box, with no syntax tree in between.
//!
//! Most filters that change often are a few fields compared with constants and joined by `AND`. This
//! reads those, and gives up on anything else, errors included: the long way then has the last word.

use super::bounds::{compared, listed};
use super::boxes::{Condition, Values};
use super::lexer::{self, Token, unquote};
use super::normal::meet;
use super::number::{Number, Operator};
use super::predicate::{List, Operand, Relation};
use super::{FilterBox, Param, Params, check};
use crate::{FieldType, Schema};

/// This bounds the work that is wasted on a filter which takes the long way after all.
const MOST_BYTES: usize = 512;

pub(super) fn one_box(schema: &Schema, text: &str, params: &Params) -> Option<FilterBox> {
    let mut reader =
        Reader { schema, text: Some(text).filter(|text| text.len() <= MOST_BYTES)?, params, at: 0 };
    let mut conditions = Vec::with_capacity(4);
    loop {
        conditions.push(reader.condition()?);
        match reader.take()?.0 {
            Token::And => {}
            Token::End => break,
            _ => return None,
        }
    }
    let mut exact = true;
    meet(conditions, &mut exact).filter(|_| exact)
}

struct Reader<'a> {
    schema: &'a Schema,
    text: &'a str,
    params: &'a Params,
    at: usize,
}

impl<'a> Reader<'a> {
    fn condition(&mut self) -> Option<Condition> {
        let field = self.schema.find(self.expect(Token::Name)?)?;
        let kind = self.schema.fields()[field.index()].kind;
        let values = match self.take()?.0 {
            Token::Relation(relation) => compared(kind, relation, &self.constant(kind)?),
            Token::Between => {
                let above = compared(kind, Relation::AtLeast, &self.constant(kind)?);
                self.expect(Token::And)?;
                let (values, is_exact) =
                    above.intersect(&compared(kind, Relation::AtMost, &self.constant(kind)?));
                is_exact.then_some(values)?
            }
            Token::In => listed(kind, &self.list(kind)?, true),
            _ => return None,
        };
        // A condition that every value passes depends on whether its field can be absent.
        (values != Values::Any).then_some(Condition { field, absent: false, values })
    }

    fn list(&mut self, kind: FieldType) -> Option<List> {
        self.expect(Token::Open)?;
        let mut list = List::default();
        loop {
            list.sorted.push(self.constant(kind)?);
            match self.take()?.0 {
                Token::Comma => {}
                Token::Close => break,
                _ => return None,
            }
        }
        list.sort();
        Some(list)
    }

    /// A literal or a parameter that compares with a field of this kind as it stands.
    fn constant(&mut self, kind: FieldType) -> Option<Operand> {
        let operand = match self.take()? {
            (Token::Number, digits) => Operand::Number(Number::parse_literal(digits)?),
            (Token::Operator(Operator::Subtract), _) => {
                Operand::Number(Number::parse(self.expect(Token::Number)?)?.negated())
            }
            (Token::String, quoted) => Operand::Text(unquote(quoted).as_bytes().into()),
            (Token::Param, name) => match self.params.get(&name[1..])? {
                [number @ (Param::Int(_) | Param::Decimal(_) | Param::Float(_))] => check::constant(number),
                [Param::Text(text)] if text.len() <= MOST_BYTES => Operand::Text(text.as_bytes().into()),
                _ => return None,
            },
            _ => return None,
        };
        match (kind, &operand) {
            (FieldType::String, Operand::Text(_)) => Some(operand),
            (FieldType::F64, Operand::Number(number)) => {
                Some(Operand::Number(Number::Float(number.to_float())))
            }
            _ if kind.is_variable() || matches!(kind, FieldType::Bool | FieldType::Timestamp) => None,
            (_, Operand::Number(_)) => Some(operand),
            _ => None,
        }
    }

    #[inline]
    fn take(&mut self) -> Option<(Token, &'a str)> {
        let (token, span) = lexer::next(self.text, self.at).ok()?;
        self.at = span.end;
        Some((token, &self.text[span]))
    }

    fn expect(&mut self, wanted: Token) -> Option<&'a str> {
        self.take().filter(|&(token, _)| token == wanted).map(|(_, text)| text)
    }
}

#[cfg(all(test, feature = "testing"))]
#[test]
fn the_shortcut_finds_the_box_that_the_long_way_does() {
    let mut taken = 0;
    for seed in 0..40_000 {
        let mut make = crate::testing::Generator::new(seed);
        let schema = make.schema();
        let (mut text, mut params) = (make.conjunction(&schema), Params::new());
        if make.one_in(3) {
            text += make.pick(&[" AND f0 >= :p", " AND f0 <> :p", " AND f0 IN (:p, 1)", " + 1", " AND"]);
            let values =
                [Param::Int(2), Param::Int(1 << 70), 0.1.into(), f64::NAN.into(), "a".into(), Param::Null];
            params = params.with("p", make.rng.choice(values).unwrap());
        }
        if let Some(bounds) = one_box(&schema, &text, &params) {
            let terms = super::Filter::compile(&schema, &text, &params).unwrap().normalize().terms;
            assert!(
                matches!(&terms[..], [only] if only.bounds == bounds && only.residual.is_none()),
                "{text}"
            );
            taken += 1;
        }
    }
    assert!(taken > 2_000, "{taken}");
}
