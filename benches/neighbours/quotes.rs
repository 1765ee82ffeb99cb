//! The events that everybody here publishes, stamped with the time at which they were sent.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tamis_client::{Client, Error, EventBuilder, Field, FieldId, FieldType, Publication, Schema, Value};

/// The bystander's type, and another with the same fields.
pub const OWN: &str = "quote";
pub const OTHER: &str = "trade";

const FIELDS: [&str; 6] = ["source", "n", "sent", "key", "price", "size"];
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Quote {
    pub n: i64,
    pub age: Duration,
}

impl Quote {
    pub fn read(event: tamis_client::Event<'_>) -> Self {
        let [n, sent] = ["n", "sent"].map(|name| match event.field(name) {
            Some(Value::Int(value)) => value,
            other => panic!("`{name}` is {other:?}"),
        });
        Self { n, age: START.elapsed().saturating_sub(Duration::from_nanos(sent as u64)) }
    }
}

pub struct Publisher {
    client: Client,
    publication: Publication,
    builder: EventBuilder,
    source: i64,
    keys: i64,
    published: i64,
}

impl Publisher {
    /// Its events go through so many `keys` in turn.
    pub fn connect(address: &str, type_name: &str, source: i64, keys: i64) -> anyhow::Result<Self> {
        let schema = Schema::new(type_name, FIELDS.map(|name| Field::required(name, FieldType::I64)).into())?;
        let mut client = Client::connect(address)?;
        let publication = client.advertise(schema)?;
        let builder = EventBuilder::new(publication.schema().clone());
        Ok(Self { client, publication, builder, source, keys, published: 0 })
    }

    pub fn send(&mut self, events: i64) -> anyhow::Result<()> {
        let sent = START.elapsed().as_nanos() as i64;
        for n in self.published..self.published + events {
            let values = [self.source, n, sent, n % self.keys, 1_000 + n % 977, 1 + n % 89];
            for (field, value) in (0..).map(FieldId).zip(values) {
                self.builder.set(field, value)?;
            }
            self.client.publish(&self.publication, self.builder.finish()?)?;
        }
        self.published += events;
        self.client.flush().map_err(Error::into)
    }
}

/// Sleeps until each next step is due, and says how late it woke.
pub struct Metronome {
    due: Instant,
    step: Duration,
}

impl Metronome {
    pub fn new(step: Duration) -> Self {
        Self { due: Instant::now(), step }
    }

    pub fn wait(&mut self) -> Duration {
        self.due += self.step;
        let asleep_at = Instant::now();
        std::thread::sleep(self.due.saturating_duration_since(asleep_at));
        self.due.max(asleep_at).elapsed()
    }
}
