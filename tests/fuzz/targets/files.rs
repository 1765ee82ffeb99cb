//! CSV and JSON files, read under an inferred type or a known one, and printed again.

#![no_main]

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use tamis_files::{
    DateOrder, DecimalMark, Epoch, Events, FileError, Options, Printer, Source, Style, Target, Watcher,
};
use tamis_fuzz::sample::{EVENTS, SCHEMA};
use tamis_wire::Event;

tamis_fuzz::target!(check, seeds);

const STYLES: [Style; 3] = [Style::Json, Style::Csv, Style::Table];

struct Unwatched;

impl Watcher for Unwatched {
    fn warn(&self, warning: FileError) {
        std::hint::black_box(warning.to_string());
    }
}

/// The first byte chooses the type and the output, and the second the options.
fn check(input: &[u8]) {
    let &[choice, flags, ref text @ ..] = input else { return };
    let target = match choice % 3 {
        0 => Target::Inferred("inferred".into()),
        1 => Target::Fixed(SCHEMA.clone()),
        _ => Target::Growing(SCHEMA.clone()),
    };
    let (mut options, flags) = (Options::default(), usize::from(flags));
    options.decimal = [None, Some(DecimalMark::Comma)][flags & 1];
    options.dates = [None, Some(DateOrder::DayFirst)][flags >> 1 & 1];
    options.compose = flags >> 2 & 1 == 1;
    options.epoch = [None, Some(Epoch::S), Some(Epoch::Ns), Some(Epoch::Spreadsheet)][flags >> 3 & 3];
    options.header_line = [None, Some(2)][flags >> 5 & 1];
    (options.nest, options.skip_bad) = (flags >> 6 & 1 == 1, flags >> 7 == 1);
    options.records = (choice >= 128).then(|| "o.p".to_owned());
    let file = File::from(memfd_create("fuzzed", MemfdFlags::empty()).unwrap());
    file.write_all_at(text, 0).unwrap();
    let mut printer = Printer::new(std::io::sink(), STYLES[usize::from(choice / 3 % 3)]);
    let source = Source::new("fuzzed", file).unwrap();
    let outcome = Events::open(source, &options, target, &Unwatched).and_then(|mut events| {
        while let Some(row) = events.read().transpose() {
            let event = match row {
                Err(fault) if options.skip_bad && fault.is_bad_row() => continue,
                row => row?.event,
            };
            printer.print(Event::parse(event.schema(), event.as_bytes()).unwrap(), None).unwrap();
        }
        Ok(())
    });
    printer.flush().unwrap();
    outcome.unwrap_or_else(|error| Unwatched.warn(error));
}

fn seeds() -> Vec<Vec<u8>> {
    let printed = STYLES.map(|style| {
        let mut text = vec![];
        let mut printer = Printer::new(&mut text, style);
        EVENTS[..3].iter().for_each(|event| printer.print(Event::trusted(&SCHEMA, event), None).unwrap());
        printer.flush().unwrap();
        text
    });
    let typed = [
        "\u{feff}Report\r\n\r\ns;i;d;t\r\n\"a;\"\"b\";1.234;(1,50 €);31.01.2024 9:30\r\nTotal;1.234;;\r\n",
        "sep=|\ns|i|f|t|b\né|1'000|12 %|1/2/24 3:04:05 PM|yes\nb|2|1e3|17 May 2024|N/A\n",
        "s\ti\tt\n=\"007\"\t-1\t45000.5\n",
        "[{\"s\": \"a\", \"i\": 1, \"o\": {\"p\": [1]}},\n {\"s\": \"\\u00e9\", \"i\": 2.0, \"n\": null}]",
        "{\"n\": 1, \"o\": {\"p\": [{\"s\": \"a\", \"i\": 1}, {\"s\": [], \"i\": 0.5}]}}\n{\"i\":\n{\"i\": 1}",
        "#separator \\x09\n#fields\ts\ti\n#types\tstring\tcount\n\\x41\t1\n(empty)\t-\n#close",
    ];
    let wide = "\u{feff}s,i\na,1\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = printed.into_iter().chain(typed.map(Vec::from)).chain([wide]);
    texts
        .flat_map(|text| {
            [[0, 0], [4, 0], [8, 0], [2, 192], [129, 192]].map(|head| [&head, &text[..]].concat())
        })
        .collect()
}
