//! SQLite as the outside judge of what a filter selects.

use rusqlite::types::Value as Sql;
use rusqlite::{Connection, params_from_iter};
use tamis_wire::testing::{Generator, build, compile};
use tamis_wire::text::Plain;
use tamis_wire::{Event, Value};

/// Tame decimals are exact as doubles, and tame timestamps sort as their text does.
fn to_sql(value: Option<Value<'_>>) -> Sql {
    match value {
        None => Sql::Null,
        Some(Value::Bool(flag)) => flag.into(),
        Some(Value::Int(integer)) => integer.into(),
        Some(Value::UInt(integer)) => integer.cast_signed().into(),
        Some(Value::Float(float)) => float.into(),
        Some(Value::Decimal(decimal)) => Sql::Real(decimal.to_string().parse().unwrap()),
        Some(Value::Bytes(bytes)) => bytes.to_vec().into(),
        Some(text) => Plain(text).to_string().into(),
    }
}

#[test]
fn filters_select_the_rows_that_sqlite_selects() {
    for seed in 0..400 {
        let mut make = Generator { tame: true, ..Generator::new(seed) };
        let schema = make.schema();
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name.as_str()).collect();
        let sqlite = Connection::open_in_memory().unwrap();
        let set_up = format!("PRAGMA case_sensitive_like = 1; CREATE TABLE events ({})", columns.join(", "));
        sqlite.execute_batch(&set_up).unwrap();

        let insert = format!("INSERT INTO events VALUES ({})", vec!["?"; columns.len()].join(", "));
        let mut events = vec![];
        for _ in 0..40 {
            let values = make.values(&schema);
            sqlite.execute(&insert, params_from_iter(values.iter().copied().map(to_sql))).unwrap();
            events.push(build(&schema, &values));
        }

        for _ in 0..25 {
            let text = make.filter(&schema);
            let filter = compile(&schema, &text);
            let form = filter.normalize();
            let mut query =
                sqlite.prepare(&format!("SELECT ({text}) IS TRUE FROM events ORDER BY rowid")).unwrap();
            let verdicts: Vec<bool> =
                query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
            assert_eq!(verdicts.len(), events.len());
            for (bytes, expected) in events.iter().zip(verdicts) {
                let event = Event::parse(&schema, bytes).unwrap();
                assert_eq!(
                    (filter.matches(&event), form.matches(&event)),
                    (expected, expected),
                    "{text}\n{event:?}"
                );
            }
        }
    }
}
