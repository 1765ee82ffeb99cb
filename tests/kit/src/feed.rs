//! Numbered events of several types, whose type changes with nearly every event, as a market feed's does.

use std::ops::Range;

use tamis_client::{Client, EventBuilder, Field, FieldType, Message, Params, Publication, Schema, Value};

use crate::process::PATIENCE;
use crate::ticks::number;

pub const TYPES: usize = 5;

/// Each type has its `n` at another place.
pub fn schema(nth: usize) -> Schema {
    let before = (0..nth).map(|field| Field::optional(format!("spare{field}"), FieldType::U32));
    let common = [Field::required("n", FieldType::U64), Field::required("text", FieldType::String)];
    Schema::new(format!("feed.{}", b"abcde"[nth] as char), before.chain(common).collect()).unwrap()
}

/// The type of the event with this number. Now and then one type lasts for a long run.
pub fn type_of(n: u64) -> usize {
    if n % 1_000 < 100 { 0 } else { (n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % TYPES }
}

fn text(n: u64) -> String {
    "x".repeat(n as usize % 50)
}

pub struct Feed {
    pub client: Client,
    types: [(Publication, EventBuilder); TYPES],
}

impl Feed {
    pub fn new(mut client: Client) -> Self {
        let types = std::array::from_fn(|nth| {
            (client.advertise(schema(nth)).unwrap(), EventBuilder::new(schema(nth)))
        });
        Self { client, types }
    }

    /// Returns once the router has taken them.
    pub fn publish(&mut self, numbers: Range<u64>) {
        for n in numbers {
            let (publication, builder) = &mut self.types[type_of(n)];
            let event = builder.put("n", n).unwrap().put("text", &*text(n)).unwrap().finish().unwrap();
            self.client.publish(publication, event).unwrap();
        }
        self.client.sync().unwrap();
    }
}

/// Subscribes to each of these types.
pub fn subscribed(mut client: Client, types: impl IntoIterator<Item = usize>, filter: &str) -> Client {
    types
        .into_iter()
        .for_each(|nth| _ = client.subscribe(schema(nth).name(), filter, Params::new()).unwrap());
    client
}

/// The next events are exactly these, each under its own type, with no gap between them.
#[track_caller]
pub fn expect(client: &mut Client, numbers: impl IntoIterator<Item = u64>) {
    let names = [0, 1, 2, 3, 4].map(|nth| schema(nth).name().to_owned());
    let mut numbers = numbers.into_iter().peekable();
    while let Some(&n) = numbers.peek() {
        match client.recv_timeout(PATIENCE).unwrap() {
            Some(Message::Event(delivery)) => {
                let event = delivery.event();
                assert_eq!((number(event, "n"), event.schema().name()), (n, &*names[type_of(n)]));
                assert_eq!(event.field("text"), Some(Value::Str(&text(n))));
                numbers.next();
            }
            Some(Message::Active(_) | Message::Level) => {}
            other => panic!("{other:?} came in the place of {n}"),
        }
    }
}
