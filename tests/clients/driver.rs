//! The Rust client's driver for the scenarios. `README.md` has its commands.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, bail};
use tamis_client::{
    Client, Event, EventBuilder, Field, FieldType, Message, Options, Params, Publication, Schema, Since,
    SubscriptionId, Value,
};
use tamis_wire::text::{self, Plain};

#[derive(Default)]
struct Driver {
    client: Option<Client>,
    publications: HashMap<String, Publication>,
}

fn main() -> io::Result<()> {
    let mut driver = Driver::default();
    for line in io::stdin().lines() {
        let answer = driver.run(&Vec::from_iter(line?.split('\t'))).unwrap_or_else(|error| {
            let code = error.downcast_ref().and_then(tamis_client::Error::code);
            vec!["error".into(), code.map_or("none".into(), word), error.to_string().replace('\n', " ")]
        });
        println!("{}", answer.join("\t"));
    }
    Ok(())
}

impl Driver {
    fn run(&mut self, words: &[&str]) -> anyhow::Result<Vec<String>> {
        if let ["connect", address, options @ ..] = words {
            self.client = Some(Client::connect_with(address, &read_options(options)?)?);
            return Ok(vec!["ok".into()]);
        }
        let (client, mut answer) = (self.client.as_mut().context("connect first")?, vec!["ok".to_owned()]);
        match *words {
            ["advertise", name, key, ref fields @ ..] => {
                let publication = client.advertise(read_schema(name, key, fields)?)?;
                self.publications.insert(name.to_owned(), publication);
            }
            ["publish", name, ref values @ ..] => {
                let publication = &self.publications[name];
                client.publish(publication, build(publication, values)?.finish()?)?;
            }
            ["delete", name, ref values @ ..] => {
                let publication = &self.publications[name];
                client.delete(publication, build(publication, values)?.finish_key()?)?;
            }
            ["number", number] => client.set_number(number.parse()?)?,
            ["sync"] => answer.push(client.sync().map(|()| client.repeats().to_string())?),
            ["subscribe", name, filter, ref params @ ..] => {
                answer.push(client.subscribe(name, filter, read_params(params)?)?.to_string());
            }
            ["subscribe_all", prefix, filter] => client.subscribe_all(prefix, filter, Params::new())?,
            ["update", id, filter, ref params @ ..] => {
                client.update(SubscriptionId(id.parse()?), filter, read_params(params)?)?;
            }
            ["unsubscribe", id] => client.unsubscribe(SubscriptionId(id.parse()?))?,
            ["cursor"] => answer.push(client.cursor().context("it has none")?.to_string()),
            ["recv"] => return receive(client),
            _ => bail!("there is no command {words:?}"),
        }
        Ok(answer)
    }
}

fn pairs<'a>(words: &[&'a str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    words.iter().filter_map(|word| word.split_once('='))
}

fn read_options(words: &[&str]) -> anyhow::Result<Options> {
    let mut options = Options::default();
    for (name, value) in pairs(words) {
        match name {
            "token" => options.token = Some(value.to_owned()),
            "tls_ca" => options.tls_ca = Some(value.into()),
            "reconnect" => options.reconnect = Duration::from_secs(value.parse()?),
            "since" => options.since = value.parse()?,
            "until" => options.until = value.parse()?,
            "cursor" => options.since = Since::Cursor(value.parse()?),
            "source" => options.source = Some(value.to_owned()),
            "positions" => options.positions = true,
            "current" => options.current = true,
            "keep_arrived" => options.keep_arrived = true,
            _ => bail!("there is no option {name}"),
        }
    }
    Ok(options)
}

fn read_schema(name: &str, key: &str, fields: &[&str]) -> anyhow::Result<Schema> {
    let field = |(name, kind): (&str, &str)| match kind.strip_suffix('?') {
        Some(kind) => kind.parse().map(|kind| Field::optional(name, kind)),
        None => kind.parse().map(|kind| Field::required(name, kind)),
    };
    let schema = Schema::new(name, pairs(fields).map(field).collect::<Result<_, _>>()?)?;
    Ok(schema.with_key(key.split_terminator(',').map(str::to_owned).collect::<Vec<_>>(), None)?)
}

fn read_params(words: &[&str]) -> anyhow::Result<Params> {
    pairs(words).try_fold(Params::new(), |params, (name, value)| Ok(params.with(name, value.parse::<i64>()?)))
}

fn build(publication: &Publication, values: &[&str]) -> anyhow::Result<EventBuilder> {
    let (schema, mut builder) = (publication.schema(), EventBuilder::new(publication.schema().clone()));
    for (name, written) in pairs(values) {
        let (kind, mut bytes) =
            (schema.fields().iter().find(|it| it.name == name).context("no field")?.kind, vec![]);
        let value = match kind {
            FieldType::Timestamp => Value::Timestamp(written.parse()?),
            FieldType::Bytes => {
                let hex =
                    (0..written.len()).step_by(2).map(|at| u8::from_str_radix(&written[at..at + 2], 16));
                bytes = hex.collect::<Result<_, _>>()?;
                Value::Bytes(&bytes)
            }
            _ => text::parse(kind, written, &mut bytes)?,
        };
        builder.put(name, value)?;
    }
    Ok(builder)
}

fn receive(client: &mut Client) -> anyhow::Result<Vec<String>> {
    loop {
        return Ok(match client.recv()? {
            Message::Event(delivery) => {
                let (mut words, position) = (describe("event", delivery.event()), delivery.position());
                words.extend(position.map(|it| format!("_number={}", it.number())));
                words.extend(position.and_then(|it| it.source()).map(|name| format!("_source={name}")));
                words
            }
            Message::Left(left) => describe("left", left.event()),
            Message::Gap(gap) => {
                vec!["gap".into(), word(gap.reason), gap.count.map_or("?".into(), |it| it.to_string())]
            }
            Message::Ended(_, refusal) => vec!["ended".into(), word(refusal.code)],
            Message::Current => vec!["current".into()],
            Message::End => vec!["end".into()],
            _ => continue,
        });
    }
}

fn describe(what: &str, event: Event<'_>) -> Vec<String> {
    let written = |value| match value {
        Value::Timestamp(nanos) => nanos.to_string(),
        Value::Bytes(bytes) => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
        value => Plain(value).to_string(),
    };
    let schema = event.schema();
    let shown =
        schema.fields().iter().filter(|it| what == "event" || schema.key_names().contains(&&*it.name));
    let values =
        shown.filter_map(|field| Some(format!("{}={}", field.name, written(event.field(&field.name)?))));
    [what.to_owned(), schema.name().to_owned()].into_iter().chain(values).collect()
}

/// A variant's name in snake case.
fn word(variant: impl std::fmt::Debug) -> String {
    let name = format!("{variant:?}");
    let parts =
        name.char_indices().flat_map(|(at, c)| [(at > 0 && c.is_uppercase()).then_some('_'), Some(c)]);
    parts.flatten().collect::<String>().to_lowercase()
}
