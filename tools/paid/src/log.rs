//! The publisher's audit log: a heading, then a line for each request, with its key and its receipt.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use tamis_seal::{Claim, KeyId, MAX_SLOTS, Receipt, Secret, Series, Wallet};

use crate::Error;

const MAGIC: &str = "tamis audit log ";
const VERSION: u32 = 1;

/// What a log is of. One log has one share of slots, so that its requests are one binomial sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heading {
    pub type_name: String,
    pub series: Series,
    pub slots: u16,
    pub network_slots: u16,
}

impl Heading {
    fn line(&self) -> String {
        let Self { type_name, series, slots, network_slots } = self;
        format!(
            "{MAGIC}{VERSION} type={type_name} series={series} slots={slots} network_slots={network_slots}\n"
        )
    }

    fn parse(line: &str) -> Result<Self, String> {
        let mut words = line.strip_prefix(MAGIC).unwrap_or_default().split_whitespace();
        match words.next().and_then(|version| version.parse().ok()) {
            Some(VERSION) => Self::of_words(words).ok_or_else(|| "its first line is damaged".to_owned()),
            Some(other) => {
                Err(format!("the log has format version {other}, and this release reads version {VERSION}"))
            }
            None => Err("it is not an audit log".to_owned()),
        }
    }

    fn of_words<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut value = |name| words.next()?.strip_prefix(name);
        Some(Self {
            type_name: value("type=")?.to_owned(),
            series: value("series=")?.parse().ok()?,
            slots: value("slots=")?.parse().ok()?,
            network_slots: value("network_slots=")?.parse().ok()?,
        })
    }
}

/// Checks that a header of this shape can be made, and audited.
pub fn check_slots(slots: u16, network_slots: u16) -> Result<(), Error> {
    if network_slots < slots && slots <= MAX_SLOTS {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a header has at most {MAX_SLOTS} slots, and the network's must be fewer than all: not {network_slots} of {slots}"
    )))
}

/// What a log holds.
pub struct Contents {
    pub heading: Heading,
    pub receipts: HashSet<Receipt>,
    /// The length of its whole lines. What follows was cut short by a crash, and never answered.
    whole_bytes: u64,
}

impl Contents {
    pub fn read(file: &File) -> io::Result<Self> {
        let (mut reader, mut line) = (BufReader::new(file), String::new());
        let mut whole_bytes = reader.read_line(&mut line)? as u64;
        let heading = Heading::parse(&line).map_err(io::Error::other)?;
        let mut receipts = HashSet::new();
        for number in 2_u64.. {
            line.clear();
            reader.read_line(&mut line)?;
            let Some(entry) = line.strip_suffix('\n') else { break };
            let entry = entry.trim_end().split_once(' ').filter(|(key, _)| key.parse::<KeyId>().is_ok());
            let receipt = entry.and_then(|(_, receipt)| receipt.parse().ok());
            receipts.insert(receipt.ok_or_else(|| io::Error::other(format!("line {number} is damaged")))?);
            whole_bytes += line.len() as u64;
        }
        Ok(Self { heading, receipts, whole_bytes })
    }
}

/// Internal: a log that one publisher is adding to.
pub struct Log {
    path: PathBuf,
    file: File,
    contents: Contents,
}

impl Log {
    /// Starts a log, or goes on with one of the same type and slots.
    pub fn open(path: &Path, type_name: &str, slots: u16, network_slots: u16) -> Result<Self, Error> {
        check_slots(slots, network_slots)?;
        let series = Series::random(&mut rand::rng());
        let wanted = Heading { type_name: type_name.to_owned(), series, slots, network_slots };
        Self::open_as(path, wanted).map_err(|cause| Error::file(path, cause))
    }

    fn open_as(path: &Path, wanted: Heading) -> io::Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        file.try_lock()
            .map_err(|error| io::Error::other(format!("is another publisher using it? {error}")))?;
        if file.metadata()?.len() == 0 {
            file.write_all(wanted.line().as_bytes())?;
            file.sync_all()?;
            File::open(path.canonicalize()?.with_file_name("."))?.sync_all()?;
        }
        let contents = Contents::read(&File::open(path)?)?;
        let Heading { type_name, series, slots, network_slots } = &contents.heading;
        if contents.heading != (Heading { series: *series, ..wanted }) {
            return Err(io::Error::other(format!(
                "it counts `{type_name}` with {network_slots} of {slots} slots the network's; start another log"
            )));
        }
        file.set_len(contents.whole_bytes)?;
        Ok(Self { path: path.to_owned(), file, contents })
    }

    /// What the network's statement calls the keys that it counts.
    pub fn series(&self) -> Series {
        self.contents.heading.series
    }

    /// How many requests it has counted.
    pub fn requests(&self) -> u64 {
        self.contents.receipts.len() as u64
    }

    /// Counts each genuine claim once, and gives up its reply key only when that is on disk.
    pub fn answer(&mut self, publisher: &Wallet, claims: &[Claim]) -> Result<Vec<(Receipt, Secret)>, Error> {
        let (mut answers, mut lines) = (vec![], String::new());
        for claim in claims {
            let Ok(reply_key) = publisher.open_claim(claim) else { continue };
            if self.contents.receipts.insert(claim.receipt) {
                lines += &format!("{} {}\n", claim.key, claim.receipt);
            }
            answers.push((claim.receipt, reply_key));
        }
        if !lines.is_empty() {
            let written = self.file.write_all(lines.as_bytes()).and_then(|()| self.file.sync_data());
            written.map_err(|cause| Error::file(&self.path, cause))?;
        }
        Ok(answers)
    }
}
