//! The Rust side of `bench/run`, which does what `speed.c` does: `speed ADDRESS tcp|shm EVENTS CROSSINGS`.

use std::time::Instant;

use tamis_client::{
    Client, Decimal, EventBuilder, Field, FieldId, FieldType, Message, OnSlow, Options, Params, Publication,
    Schema, Transport, Value,
};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

struct Publisher {
    client: Client,
    quotes: Publication,
    builder: EventBuilder,
}

impl Publisher {
    fn publish(&mut self, number: i64) -> Outcome {
        self.builder.set(FieldId(0), number)?.set(FieldId(1), "IBM")?;
        self.builder.set(FieldId(2), Decimal::new(number, 4))?.set(FieldId(3), 0.5)?;
        Ok(self.client.publish(&self.quotes, self.builder.finish()?)?)
    }
}

fn expect(subscriber: &mut Client, number: i64) -> Outcome {
    let Message::Event(delivery) = subscriber.recv()? else { return Err("that is no event".into()) };
    let event = delivery.event();
    let is_right = event.get(FieldId(0)) == Some(Value::Int(number))
        && event.get(FieldId(1)) == Some(Value::Str("IBM"))
        && event.get(FieldId(2)) == Some(Decimal::new(number, 4).into())
        && event.get(FieldId(3)) == Some(Value::Float(0.5));
    if is_right { Ok(()) } else { Err(format!("event {number} is wrong").into()) }
}

fn main() -> Outcome {
    let [_, address, transport, events, crossings] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: speed ADDRESS tcp|shm EVENTS CROSSINGS".into());
    };
    let (events, crossings): (i64, i64) = (events.parse()?, crossings.parse()?);
    let mut options = Options::default();
    options.transport = if transport == "shm" { Transport::Shm } else { Transport::Tcp };
    let mut client = Client::connect_with(address, &options)?;
    let fields = vec![
        Field::required("number", FieldType::I64),
        Field::required("symbol", FieldType::String),
        Field::required("price", FieldType::Decimal(4)),
        Field::required("share", FieldType::F64),
    ];
    let quotes = client.advertise(Schema::new("speed", fields)?)?;
    let mut publisher = Publisher { client, builder: EventBuilder::new(quotes.schema().clone()), quotes };
    options.on_slow = OnSlow::Block;
    let mut subscriber = Client::connect_with(address, &options)?;
    subscriber.subscribe("speed", "", Params::new())?;

    let start = Instant::now();
    let sender = std::thread::spawn(move || -> Outcome<Publisher> {
        (0..events).try_for_each(|number| publisher.publish(number))?;
        publisher.client.sync()?;
        Ok(publisher)
    });
    (0..events).try_for_each(|number| expect(&mut subscriber, number))?;
    let rate = events as f64 / start.elapsed().as_secs_f64();
    let mut publisher = sender.join().map_err(|_| "the publisher panicked")??;

    let mut times = vec![];
    for number in 0..crossings {
        let start = Instant::now();
        publisher.publish(number)?;
        publisher.client.flush()?;
        expect(&mut subscriber, number)?;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{rate:.0} {}", times[times.len() / 2].as_nanos());
    Ok(())
}
