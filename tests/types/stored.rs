//! History, current values and state across revisions and restarts.

use rustix::process::Signal;
use serde_json::json;
use tamis_client::{Params, Since};
use tamis_kit::process::Router;
use tempfile::TempDir;

use crate::{Publisher, next, replace, schema};

#[test]
fn history_and_values_stay_readable_whichever_definition_the_configuration_has() {
    let (folder, definitions) =
        (TempDir::new().unwrap(), ["id i64*, t i32!, a string", "id i64*, temp f64!, a string"]);
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let start = |fields: &str| {
        std::fs::write(path("t.toml"), tamis_files::schema_to_toml(&schema(fields))).unwrap();
        Router::start(&[
            "--history",
            &path("history"),
            "--state",
            &path("state"),
            "--schema",
            &path("t.toml"),
        ])
    };
    let mut router = start(definitions[0]);
    let mut old = Publisher::new(&router, definitions[0]);
    (0..4).for_each(|id| old.publish(json!({"id": id, "t": 10 * id, "a": "x".repeat(100_000)})));
    let mut viewer = router.client_with(|options| options.current = true);
    viewer.subscribe("t", "id = 9", Params::new()).unwrap();
    replace(&router, definitions[1]);
    Publisher::new(&router, definitions[1]).publish(json!({"id": 9, "temp": 20.5}));
    assert_eq!(next(&mut viewer), json!({"id": 9, "temp": 20.5, "a": null}));
    drop((old, viewer));
    for configured in [definitions[0], definitions[1], definitions[0]] {
        let mut reader = router.client_with(|options| options.since = Since::Start);
        reader.subscribe("t", "temp BETWEEN 15 AND 25", Params::new()).unwrap();
        assert_eq!([(); 2].map(|()| next(&mut reader)["temp"].take()), [20.0, 20.5]);
        let values = router.get("/v1/current/t?filter=temp%3E20")["items"].take();
        assert_eq!([0, 1, 2].map(|nth| values[nth]["temp"].as_f64()), [Some(30.0), Some(20.5), None]);
        drop(reader);
        router.signal(Signal::TERM);
        router.wait();
        router = start(configured);
    }
}
