//! Types that change, on router processes.

mod commands;
mod conflicts;
mod revisions;
mod stored;

use std::sync::Arc;

use serde_json::{Value, json};
use tamis_client::{Client, EventBuilder, Field, Message, Publication, Schema};
use tamis_kit::process::{PATIENCE, Router};

/// The type `t`, from `name kind, name kind, …`. A `!` after a kind makes the field required, and a `*` the key too.
fn schema(fields: &str) -> Schema {
    let parts = || fields.split(", ").map(|field| field.split_once(' ').unwrap());
    let field = |(name, kind): (&str, &str)| {
        let new = if kind.ends_with(['!', '*']) { Field::required } else { Field::optional };
        new(name.to_owned(), kind.trim_end_matches(['!', '*']).parse().unwrap())
    };
    let key = parts().filter(|(_, kind)| kind.ends_with('*')).map(|(name, _)| name);
    Schema::new("t", parts().map(field).collect()).unwrap().with_key(key, None).unwrap()
}

/// The answer to `PUT /v1/types/t?replace=true`, with more of a query.
fn replace_with(router: &Router, fields: &str, query: &str) -> (u16, Value) {
    let (status, body) = router.request(
        "PUT",
        &format!("/v1/types/t?replace=true{query}"),
        &json!(schema(fields)).to_string(),
    );
    (status, serde_json::from_str(&body).unwrap())
}

#[track_caller]
fn replace(router: &Router, fields: &str) {
    let (status, body) = replace_with(router, fields, "");
    assert_eq!(status, 200, "{body}");
}

struct Publisher {
    client: Client,
    publication: Publication,
}

impl Publisher {
    fn new(router: &Router, fields: &str) -> Self {
        let mut client = router.client();
        Self { publication: client.advertise(Arc::new(schema(fields))).unwrap(), client }
    }

    fn publish(&mut self, row: Value) {
        let mut builder = EventBuilder::new(self.publication.schema().clone());
        let event = tamis_wire::json::read_event(&row.to_string(), &mut builder).unwrap();
        self.client.publish(&self.publication, event).and_then(|()| self.client.sync()).unwrap();
    }
}

/// The next event as JSON, `"gap"`, or why a subscription has ended.
fn next(client: &mut Client) -> Value {
    loop {
        match client.recv_timeout(PATIENCE).unwrap().expect("nothing came") {
            Message::Event(delivery) => {
                let mut json = vec![];
                tamis_wire::json::write_event(&delivery.event(), &[], &[], &mut json);
                return serde_json::from_slice(&json).unwrap();
            }
            Message::Gap(_) => return json!("gap"),
            Message::Ended(_, refusal) => return json!(refusal.message),
            _ => {}
        }
    }
}

#[track_caller]
fn assert_says(said: impl ToString, words: &str) {
    assert!(said.to_string().contains(words), "{} lacks {words:?}", said.to_string());
}
