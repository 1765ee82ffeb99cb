//! A moving price band: hear of a stock only when its price has moved by a dollar since last time.
//!
//! Start `tamis run`, then `cargo run -p tamis-client --example price_band [ADDRESS]`.

use std::time::Duration;

use tamis_client::{Client, Decimal, Error, EventType, Message, Params};

#[derive(EventType)]
#[tamis(name = "example.quote")]
struct Quote<'a> {
    symbol: &'a str,
    #[tamis(scale = 2)]
    price: Decimal,
}

const OUTSIDE_BAND: &str = "symbol = :symbol AND (price <= :low OR price >= :high)";

fn band_around(cents: i64) -> Params {
    Params::new().with("low", Decimal::new(cents - 100, 2)).with("high", Decimal::new(cents + 100, 2))
}

/// Gives each price that left the band, up to the first of $105.
fn run(router: &str) -> Result<Vec<Decimal>, Error> {
    let mut watcher = Client::connect(router)?;
    let band = watcher.subscribe_to::<Quote>(OUTSIDE_BAND, band_around(10_000).with("symbol", "IBM"))?;

    // The market would be another program. Here its prices rise by 30 cents at a time.
    let mut market = Client::connect(router)?;
    for cents in (10_000..10_700).step_by(30) {
        for symbol in ["AAPL", "IBM"] {
            market.send(&Quote { symbol, price: Decimal::new(cents, 2) })?;
        }
    }
    market.sync()?;

    let mut moves = vec![];
    while let Some(message) = watcher.recv_timeout(Duration::from_secs(10))? {
        match message {
            Message::Event(delivery) => {
                let price = delivery.decode::<Quote>()?.price;
                moves.push(price);
                if price.units >= 10_500 {
                    break;
                }
                // Quotes that are already on their way, but inside the new band, are not seen.
                watcher.update_params(band, band_around(price.units))?;
            }
            Message::Gap(gap) => eprintln!("{gap}"),
            Message::Ended(_, refusal) => return Err(Error::Refused(refusal)),
            _ => {}
        }
    }
    Ok(moves)
}

fn main() -> Result<(), Error> {
    let router = std::env::args().nth(1).unwrap_or("127.0.0.1:7420".to_owned());
    run(&router)?.iter().for_each(|price| println!("IBM has moved to {price}"));
    Ok(())
}

#[test]
fn the_price_band_example_hears_each_move_of_a_dollar() {
    let router = tamis_server::Router::start(tamis_server::Config::ephemeral()).unwrap();
    let moves = run(&router.address().to_string()).unwrap();
    let moves: Vec<_> = moves.iter().map(ToString::to_string).collect();
    assert_eq!(moves, ["101.20", "102.40", "103.60", "104.80", "106.00"]);
}
