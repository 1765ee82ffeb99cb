//! Loads the stocks that ITCH's locate codes stand for.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use tamis_capture::Directory;
use tamis_client::{Client, Message, Params};
use tamis_files::{Events, FileError, Options, Source, Target, Watcher};
use tamis_wire::{Event, Field, FieldType, Schema, Value};

use crate::connect::Connect;

/// Columns other than the two are expected, so nothing is said of them.
struct Quiet;

impl Watcher for Quiet {
    fn warn(&self, _: FileError) {}
}

/// From CSV or JSON.
pub fn read_file(path: &Path) -> anyhow::Result<Directory> {
    let fields = vec![Field::optional("locate", FieldType::U64), Field::optional("stock", FieldType::String)];
    let target = Target::Fixed(Arc::new(Schema::new("directory", fields)?));
    let mut rows = Events::open(Source::open(path)?, &Options::default(), target, &Quiet)?;
    let mut directory = Directory::default();
    while let Some(row) = rows.read()? {
        add(&mut directory, row.event).with_context(|| format!("{}, line {}", path.display(), row.line))?;
    }
    ensure!(directory.count() > 0, "{} has no row with both `locate` and `stock`", path.display());
    Ok(directory)
}

/// From the current values of a keyed type.
pub fn read_values(type_name: &str, connect: &Connect) -> anyhow::Result<Directory> {
    let mut options = connect.options("tamis feed (directory)")?;
    options.current = true;
    let (mut client, mut directory) =
        (Client::connect_with(connect.address(), &options)?, Directory::default());
    ensure!(client.describe(type_name)?.is_some(), "there is no type `{type_name}` to take a directory from");
    client.subscribe(type_name, "", Params::new())?;
    loop {
        match client.recv()? {
            Message::Event(value) => {
                add(&mut directory, value.event()).with_context(|| format!("`{type_name}`"))?
            }
            Message::Ended(_, refusal) => bail!(refusal),
            Message::Current => break,
            _ => {}
        }
    }
    ensure!(directory.count() > 0, "`{type_name}` has no current value with both `locate` and `stock`");
    Ok(directory)
}

fn add(directory: &mut Directory, entry: Event<'_>) -> anyhow::Result<()> {
    match (entry.field("locate"), entry.field("stock")) {
        (None | Some(Value::UInt(0) | Value::Int(0)), _) | (_, None) => Ok(()),
        (Some(Value::UInt(locate)), Some(Value::Str(stock))) => Ok(directory.add(locate, stock)?),
        (Some(Value::Int(locate @ 1..)), Some(Value::Str(stock))) => Ok(directory.add(locate as u64, stock)?),
        _ => bail!("`locate` must be a whole number above 0, and `stock` text"),
    }
}
