//! A moving geofence, on tokio: a vehicle hears only of the hazards near where it is now.
//!
//! Start `tamis run`, then `cargo run -p tamis-client --features tokio --example geofence [ADDRESS]`.

use std::time::Duration;

use tamis_client::{AsyncClient, Error, EventType, Message, Options, Params};

#[derive(EventType)]
#[tamis(name = "example.hazard")]
struct Hazard {
    what: String,
    lat: f64,
    lon: f64,
}

const INSIDE_FENCE: &str = "lat BETWEEN :south AND :north AND lon BETWEEN :west AND :east";
const ROUTE: [(f64, f64); 3] = [(48.80, 2.30), (48.85, 2.35), (48.90, 2.40)];
const HAZARDS: [(&str, f64, f64); 4] =
    [("roadworks", 48.904, 2.397), ("flood", 48.70, 2.35), ("ice", 48.801, 2.306), ("queue", 48.846, 2.352)];

fn fence_around((lat, lon): (f64, f64)) -> Params {
    const REACH: f64 = 0.01;
    Params::new()
        .with("south", lat - REACH)
        .with("north", lat + REACH)
        .with("west", lon - REACH)
        .with("east", lon + REACH)
}

/// Gives the hazard that the vehicle hears of at each point of its route.
async fn run(router: &str) -> Result<Vec<String>, Error> {
    // A vehicle drives through tunnels. Its fence is put back, where it last was, after each.
    let mut options = Options::default();
    options.reconnect = Duration::MAX;
    let mut vehicle = AsyncClient::connect_with(router, &options).await?;
    let fence = vehicle.subscribe_to::<Hazard>(INSIDE_FENCE, fence_around(ROUTE[0])).await?;

    // The road authority would be another program, which repeats all its warnings every so often.
    let mut authority = AsyncClient::connect(router).await?;
    let mut heard = vec![];
    for position in ROUTE {
        vehicle.update_params(fence, fence_around(position)).await?;
        for (what, lat, lon) in HAZARDS {
            authority.send(&Hazard { what: what.to_owned(), lat, lon }).await?;
        }
        authority.sync().await?;
        heard.extend(next_hazard(&mut vehicle).await?.map(|hazard| hazard.what));
    }
    Ok(heard)
}

/// None if it may have been missed.
async fn next_hazard(vehicle: &mut AsyncClient) -> Result<Option<Hazard>, Error> {
    loop {
        match vehicle.recv().await? {
            Message::Event(delivery) => return delivery.decode().map(Some),
            Message::Gap(_) => return Ok(None),
            Message::Ended(_, refusal) => return Err(Error::Refused(refusal)),
            _ => {}
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let router = std::env::args().nth(1).unwrap_or("127.0.0.1:7420".to_owned());
    run(&router).await?.iter().for_each(|what| println!("ahead: {what}"));
    Ok(())
}

#[tokio::test]
async fn the_geofence_example_hears_the_hazards_along_its_route() {
    let router = tamis_server::Router::start(tamis_server::Config::ephemeral()).unwrap();
    assert_eq!(run(&router.address().to_string()).await.unwrap(), ["ice", "queue", "roadworks"]);
}
