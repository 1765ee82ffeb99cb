//! A recorded sale of four keys, with the ledger, the key files and the audit log that it left.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use tamis_billing::{Desk, Ledger};
use tamis_capture::{Capture, Item};
use tamis_seal::call::{self, Address, Mail, Reply};
use tamis_seal::{Wallet, decode, encode};

use crate::{Folder, fixture, text};

fn bodies(recording: &str) -> Vec<Vec<u8>> {
    let (mut capture, mut bodies) = (Capture::open(&fixture(recording), None).unwrap(), vec![]);
    while capture.advance(64) {
        bodies.extend(capture.batch().items().filter_map(|item| match item {
            Item::Event { event, .. } => Some(call::body(event).to_vec()),
            Item::Gap { .. } => None,
        }));
    }
    bodies
}

#[test]
fn calls_of_version_1_get_the_answers_that_they_got() {
    let folder = Folder::new();
    let ledger = std::sync::Arc::new(Ledger::open(&folder.path("state")).unwrap());
    let (calls, replies) = (bodies("calls.pcapng"), bodies("replies.pcapng"));
    let letters = Desk::new(ledger.clone()).serve(&calls, Instant::now()).unwrap();
    let addresses: Vec<Address> = crate::transcript::read("addresses.hex")
        .into_iter()
        .map(|line| decode(&line.bytes).unwrap())
        .collect();
    let reader: Wallet = text("reader.key").parse().unwrap();
    let publisher = text("newsroom.key").parse::<Wallet>().unwrap().public_key();

    // Each reply to the seller or the buyer, with its call's number. A key is locked anew each time.
    let opened = |bodies: Vec<Vec<u8>>| {
        let mail =
            bodies.iter().filter_map(|body| addresses.iter().find_map(|address| address.unlock(body).ok()));
        let (mut headers, mut contents) = (vec![], vec![]);
        for mail in mail {
            contents.push(match &mail {
                Mail::Reply { reply: Reply::Key(release), .. } => {
                    encode(&headers.iter().find_map(|header| reader.collect(header, release).ok()).unwrap())
                }
                Mail::Reply { reply: Reply::Header(signed), .. } => {
                    headers.push(signed.verify(publisher).unwrap());
                    encode(&mail)
                }
                _ => encode(&mail),
            });
        }
        contents.sort();
        (headers.len(), contents)
    };
    let recorded = opened(replies);
    assert_eq!(recorded.0, 4);
    assert_eq!(opened(letters.into_iter().map(|letter| letter.body).collect()), recorded);
    assert_eq!(ledger.check().unwrap().keys, 4);
}

#[test]
fn events_sealed_by_version_1_open_with_the_keys_that_were_paid_for() {
    let folder = Folder::new();
    let router = folder.router();
    let publisher = text("newsroom.key").parse::<Wallet>().unwrap().public_key();
    let line =
        format!("sub report --count 4 --router {} --buy reader.key --publisher {publisher}", router.address);
    let mut reader = folder.command(&line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut errors = BufReader::new(reader.stderr.take().unwrap()).lines();
    assert!(errors.next().unwrap().unwrap().starts_with("subscribed"));
    folder.run(&format!("replay sealed.pcapng --speed max --router {}", router.address)).unwrap();
    let printed: String = {
        let lines = BufReader::new(reader.stdout.take().unwrap()).lines().map(|line| line.unwrap() + "\n");
        let complaint = errors.next().map(Result::unwrap);
        if complaint.is_some() {
            reader.kill().unwrap();
        }
        lines.chain(complaint).collect()
    };
    reader.wait().unwrap();
    assert_eq!(printed, text("reports.jsonl"));
    assert_eq!(router.get("/v1/accounts/reader")["balance"], 80);
    assert_eq!(
        folder.run(&format!("ctl --api {} statement newsroom", router.api)),
        Ok(text("statement.csv"))
    );
}

#[test]
fn an_audit_log_is_read_and_continued() {
    let folder = Folder::new();
    let audit = tamis_paid::Audit::of_files(&fixture("audit.log"), &fixture("statement.csv")).unwrap();
    assert_eq!((audit.requests, audit.slots, audit.network_slots, audit.reported), (1, 2, 1, 4));
    assert_eq!(tamis_paid::Log::open(&folder.path("audit.log"), "report", 2, 1).unwrap().requests(), 1);
}
