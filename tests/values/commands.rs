//! The command line and the HTTP API.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use tamis_kit::process::PATIENCE;
use tamis_kit::site::Site;

use crate::{publish, thing};

fn current(site: &Site, args: &[&str]) -> Vec<Value> {
    let mut ran = site.run(&[&["sub"], args, &["--current", "--once"]].concat(), "");
    assert!(ran.status == Some(0) && ran.said.lines().any(|line| line.starts_with("current")), "{ran:?}");
    ran.rows.sort_by_key(Value::to_string);
    ran.rows
}

#[test]
fn sub_prints_the_values_and_the_keys_that_leave() {
    let site = Site::start();
    let rows = "{\"id\":\"a\",\"t\":1}\n{\"id\":\"b\",\"t\":2}\n{\"id\":\"a\",\"t\":3}\n{\"id\":\"b\",\"_delete\":true}\n";
    assert_eq!(site.run(&["pub", "dev", "--key", "id", "--expire", "1h"], rows).status, Some(0));
    assert_eq!(current(&site, &["dev"]), [json!({"id": "a", "t": 3})]);

    let (mut view, said) = site.subscribe(&["dev", "t < 10", "--current", "--count", "4"], "out");
    assert!(said.lines().next().unwrap().unwrap().starts_with("current"));
    site.publish("dev", "id,t,_delete\nc,4,\na,30,false\nc,,true\n");
    assert!(view.wait().unwrap().success());
    let left = |id| json!({"id": id, "_left": true});
    assert_eq!(
        site.output("out"),
        [json!({"id": "a", "t": 3}), json!({"id": "c", "t": 4}), left("a"), left("c")]
    );

    // What a view prints can be published again.
    let printed = fs::read_to_string(site.folder.path().join("out")).unwrap();
    assert_eq!(
        site.run(&["pub", "mirror", "--key", "id"], &printed.replace("\"c\",\"_left", "\"d\",\"_left"))
            .status,
        Some(0)
    );
    assert_eq!(current(&site, &["mirror"]), [json!({"id": "c", "t": 4})]);
    let csv = site.command(&["sub", "dev", "--current", "--once", "--format", "csv"]).output().unwrap();
    assert_eq!(String::from_utf8(csv.stdout).unwrap(), "id,t,_left\na,30,false\n");
}

#[test]
fn mistakes_about_keys_are_named() {
    let site = Site::start();
    site.publish("plain", "{\"x\":1}");
    let schema = "[[type]]\nname = 'dev'\nkey = ['id']\nexpire = '10m'\nfields = [{ name = 'id', type = 'string' }, { name = 't', type = 'i64' }]";
    fs::write(site.folder.path().join("dev.toml"), schema).unwrap();
    assert_eq!(site.run(&["pub", "dev", "--schema", "dev.toml"], "id,t\na,1\n").status, Some(0));
    let cases: [(&[&str], &str, i32, &str); 9] = [
        (
            &["pub", "new", "--key", "id"],
            "{\"id\":1,\"t\":1}\n{\"t\":2}\n",
            1,
            "line 2: it has no `id`, which the key of `new` needs",
        ),
        (&["pub", "dev"], "id,t\nb,1\n,2\n", 1, "line 3: field `id` (string) needs a value"),
        (&["pub", "dev", "--key", "t"], "id,t\nb,1\n", 1, "it is declared with the key `id`"),
        (&["pub", "dev", "--expire", "1s"], "id,t\nb,1\n", 1, "it is declared to expire after 10m"),
        (&["pub", "other", "--key", "nmae"], "{\"name\":1}", 1, "did you mean `name`?"),
        (&["pub", "other", "--expire", "1s"], "{\"name\":1}", 1, "only a type with a key can expire"),
        (&["sub", "plain", "--current"], "", 1, "type `plain` has no key"),
        (&["sub", "dev", "--once"], "", 2, "--current"),
        (&["sub", "dev", "--current", "--since", "start"], "", 2, "cannot be used with"),
    ];
    for (args, input, status, cause) in cases {
        let ran = site.run(args, input);
        assert!(ran.status == Some(status) && ran.said.contains(cause), "{args:?}: {ran:?}");
    }
    // A row that deletes needs no other required field.
    site.publish("dev", "id,_delete\na,true\n");
    assert_eq!(current(&site, &["dev"]), [json!({"id": "b", "t": 1})]);
}

#[test]
fn the_api_declares_publishes_deletes_and_streams_a_view() {
    let site = Site::start();
    let definition = json!({"name": "dev", "key": ["id"], "expire": "90s", "fields": [{"name": "id", "type": "u32", "optional": true}, {"name": "t", "type": "i64"}]});
    assert_eq!(site.router.request("POST", "/v1/types", &definition.to_string()).0, 201);
    let post = |body: Value| site.router.request("POST", "/v1/events/dev", &body.to_string());
    assert_eq!(post(json!([{"id": 1, "t": 1}, {"id": 2, "t": 20}])).0, 200);
    let (status, problem) = post(json!([{"id": 3, "t": 3}, {"t": 4}]));
    assert!((400..500).contains(&status) && problem.contains("event 2: it has no `id`"), "{problem}");
    let shown = site.router.get("/v1/types/dev");
    assert_eq!([&shown["key"], &shown["expire"], &shown["keys"]], [&json!(["id"]), &json!("90s"), &json!(2)]);

    let mut socket = TcpStream::connect(&site.router.api).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(
        socket,
        "GET /v1/events/dev?current=true&filter=t%3C:most&param.most=10 HTTP/1.0\r\nHost: localhost\r\n\r\n"
    )
    .unwrap();
    let mut lines = BufReader::new(socket)
        .lines()
        .map(Result::unwrap)
        .filter(|it| it.starts_with("data") || it.starts_with("event"));
    assert_eq!(
        Vec::from_iter(lines.by_ref().take(3)),
        [r#"data: {"id":1,"t":1}"#, "event: current", "data: {}"]
    );
    assert_eq!(post(json!({"id": 1, "_delete": true})).0, 200);
    assert_eq!(Vec::from_iter(lines.take(2)), ["event: left", r#"data: {"id":1,"_left":true}"#]);
    for (route, status) in
        [("/v1/current/none", 404), ("/v1/current/dev?from=x", 400), ("/v1/current/dev?filtre=t", 400)]
    {
        assert_eq!(site.router.request("GET", route, "").0, status, "{route}");
    }
}

#[test]
fn pages_of_values_follow_the_keys_and_do_not_read_them_all() {
    let site = Site::start();
    publish(
        &mut site.router.client(),
        (0..100_000).map(|nth| nth * 7_919 % 100_000).map(|id| thing(id, id % 3)),
    );
    let (mut from, mut ids) = (String::new(), vec![]);
    for _ in 0..4 {
        let page =
            site.router.get(&format!("/v1/current/thing?limit=200&filter=x%3C2%20--%20a%20comment{from}"));
        ids.extend(page["items"].as_array().unwrap().iter().map(|item| item["id"].as_u64().unwrap()));
        from = format!("&from={}", page["next"].as_str().unwrap());
    }
    assert_eq!(ids, Vec::from_iter((0..1_200).filter(|id| id % 3 < 2)));
    assert!(site.router.stat("values_out") < 200_000, "{}", site.router.stat("values_out"));
    let last = site.router.get("/v1/current/thing?filter=id%3E:n&param.n=99998");
    assert_eq!(last, json!({"items": [{"id": 99_999, "x": 0, "note": ""}], "next": null}));
}
