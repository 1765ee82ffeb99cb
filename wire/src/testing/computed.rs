//! Tests that call functions, and those of the shapes for which the normal form has a trick.

use super::Generator;
use crate::FieldType::{self, Decimal, F64, I32, I64, U32, U64};
use crate::Schema;

impl Generator {
    /// One such test.
    pub fn computed_test(&mut self, schema: &Schema) -> String {
        let (relation, not) = (self.relation(), self.pick(&["", "", "NOT "]));
        let [a, b, c] = [(); 3].map(|()| self.number(schema, 0, false));
        let [j, k, r] = [(); 3].map(|()| self.literal(I64));
        let [lat, lon] = [&a, &b].map(|degrees| if degrees.starts_with('f') { degrees } else { "1" });
        match self.rng.u32(..if self.tame { 13 } else { 17 }) {
            0 => format!("{} {relation} {k}", self.number(schema, 2, false)),
            1 => format!("{} {relation} {}", self.number(schema, 2, true), self.number(schema, 1, false)),
            2 => format!("{} {not}IN ({j}, {k})", self.number(schema, 2, false)),
            3 => format!("{} {relation} {}", self.string(schema, 2), self.literal(FieldType::String)),
            4 => format!("{} {not}LIKE {}", self.string(schema, 2), self.pattern()),
            5 => format!("{} {not}IN ('a', 'ab', '', 'b')", self.string(schema, 1)),
            6 => format!("{} {relation} {}", self.string(schema, 1), self.string(schema, 1)),
            7 => format!("{a} {relation} {b} {} {k}", self.pick(&['+', '-'])),
            8 => format!("{j} - {a} {relation} {}", self.pick(&[&k, &format!("{b} + {c} - {k}")])),
            9 => format!("abs({a} - {k}) {relation} {r}"),
            10 => format!("({a} - {j}) * ({a} - {j}) + ({b} + {k}) * ({b} + {k}) {relation} {r} * {r}"),
            11 => format!("sqrt(({j} - {a}) * ({j} - {a}) + 4 * {b} * {b}) {relation} {r}"),
            12 => {
                let inexact =
                    [format!("round({a} / 4.0, 1)"), format!("CAST({a} AS INTEGER)"), format!("{a} / 3.0")];
                format!("{} {relation} {k}", self.pick(&inexact.each_ref()))
            }
            13 => format!("distance({lat}, {lon}, 1, {}) {relation} 300000", self.pick(&["-2", "179.5"])),
            14 => format!("{not}within({lat}, {lon}, 'POLYGON((-3 -2, 3 -1, 0 4))')"),
            15 => {
                let subject = self.string(schema, 1);
                format!(
                    "{subject} {not}{}",
                    self.pick(&["ILIKE 'A%'", "REGEXP '^ab?'", "REGEXP 'b.|é'", "REGEXP '.ba'"])
                )
            }
            _ => format!("hash({}) % 3 {relation} 1", self.string(schema, 0)),
        }
    }

    fn number(&mut self, schema: &Schema, depth: u32, integers_only: bool) -> String {
        if depth == 0 {
            let suits = |kind| {
                matches!(kind, I32 | I64 | U32 | U64) || (!integers_only && matches!(kind, F64 | Decimal(_)))
            };
            return self.field_name(schema, suits).map_or_else(|| self.small().to_string(), str::to_owned);
        }
        let mut part = |integers_only| {
            let depth = self.rng.u32(..depth);
            self.number(schema, depth, integers_only)
        };
        let ([a, b], [m, n]) = ([(); 2].map(|()| part(integers_only)), [(); 2].map(|()| part(true)));
        let k = self.small();
        match self.rng.u32(..if integers_only { 9 } else { 12 }) {
            0 => format!("({a} * {b})"),
            1 => format!("{}({a})", self.pick(&["abs", "floor", "ceil"])),
            2 => format!("{}({a}, {b}, {k})", self.pick(&["min", "max", "coalesce"])),
            3 => format!("({m} {} {n} + {k})", self.pick(&["&", "|"])),
            4 => format!("(~{m} & 0x6 {} {k})", self.pick(&["<<", ">>"])),
            5 => format!("length({})", self.string(schema, depth - 1)),
            6 => format!("CASE WHEN {} THEN {a} ELSE {b} END", self.field_test(schema)),
            7 => format!("CASE {m} WHEN {k} THEN {a} WHEN {n} THEN {k} END"),
            8 => format!("CAST({} || 'e1.5' AS INTEGER)", self.number(schema, 0, false)),
            9 => format!("{}({a})", self.pick(&["round", "sqrt"])),
            10 => format!("CAST({a} AS REAL)"),
            _ => format!("CAST(' ' || {} || 'e1x' AS REAL)", self.number(schema, 0, false)),
        }
    }

    fn string(&mut self, schema: &Schema, depth: u32) -> String {
        if depth == 0 {
            let name = self.field_name(schema, |kind| kind == FieldType::String);
            return name.map_or_else(|| self.literal(FieldType::String), str::to_owned);
        }
        let [a, b] = [(); 2].map(|()| self.string(schema, depth - 1));
        let (n, k) = (self.number(schema, 0, true), self.small());
        match self.rng.u32(..8) {
            0 => format!("{}({a})", self.pick(&["lower", "upper", "trim"])),
            1 => format!("substr({a}, {n})"),
            2 => format!("substring({a}, {k}, {n})"),
            3 => format!("{}({a}, 'aé')", self.pick(&["trim", "ltrim", "rtrim"])),
            4 => format!("{a} || {b}"),
            5 => format!("concat({a}, {n}, {b})"),
            6 => format!("{}({a}, {b})", self.pick(&["min", "max", "coalesce"])),
            _ => format!("CAST({} AS TEXT)", self.number(schema, 0, false)),
        }
    }
}
