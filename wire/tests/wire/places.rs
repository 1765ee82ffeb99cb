//! Distances, polygons and networks, judged by GeographicLib, kurbo and ipnet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use geographiclib_rs::{DirectGeodesic, Geodesic, InverseGeodesic};
use ipnet::IpNet;
use kurbo::{BezPath, Shape};
use tamis_wire::testing::{Rng, build, compile};
use tamis_wire::{Decimal, Event, Schema, Value};

use crate::schema;

/// Anywhere, but most often close to a pole or to the date line.
fn position(rng: &mut Rng) -> (f64, f64) {
    let mut coordinate = |limit: f64| {
        let inward = [2.0 * limit, 2.0 * limit, 3.0, 1e-3, 0.0][rng.usize(..5)] * rng.f64();
        if rng.bool() { limit - inward } else { inward - limit }
    };
    (coordinate(90.0), coordinate(180.0))
}

/// What the filter and its normal form both say of an event.
fn judge(schema: &Arc<Schema>, text: &str) -> impl Fn(&[Option<Value<'_>>]) -> bool + use<> {
    let (schema, text, filter) = (schema.clone(), text.to_owned(), compile(schema, text));
    let form = filter.normalize();
    move |values| {
        let bytes = build(&schema, values);
        let event = Event::trusted(&schema, &bytes);
        assert_eq!(
            form.matches(&event),
            filter.matches(&event),
            "{text}\n{event:?}\n{:?}",
            form.describe(&schema)
        );
        filter.matches(&event)
    }
}

#[test]
fn circles_hold_what_geographiclib_finds_within_their_radius() {
    let (sphere, mut rng) = (Geodesic::new(6_371_008.8, 0.0), Rng::with_seed(1));
    let (floats, decimals) = (schema("lat f64, lon f64"), schema("lat decimal(7), lon decimal(7)"));
    let mut inside = 0;
    for _ in 0..600 {
        let ((lat, lon), radius) = (position(&mut rng), 10_f64.powf(7.35 * rng.f64()));
        let text = format!("distance(lat, lon, {lat:?}, {lon:?}) < {radius:?}");
        let (in_floats, in_decimals) = (judge(&floats, &text), judge(&decimals, &text));
        for _ in 0..30 {
            let reach = radius * [2.0 * rng.f64(), 1.0 - 1e-5, 1.0 + 1e-5, 1.0][rng.usize(..4)];
            let (north, east): (f64, f64) = sphere.direct(lat, lon, 15.0 * f64::from(rng.u32(..24)), reach);
            let (metres, found): (f64, _) =
                (sphere.inverse(lat, lon, north, east), in_floats(&[Some(north.into()), Some(east.into())]));
            assert!(
                found == (metres < radius) || (metres - radius).abs() < 1e-6,
                "{text} at {north}, {east}"
            );
            in_decimals(
                &[north, east].map(|degrees| Some(Decimal::new((degrees * 1e7).round() as i64, 7).into())),
            );
            inside += u32::from(found);
        }
    }
    assert!((6_000..12_000).contains(&inside), "{inside}");
}

#[test]
fn polygons_hold_what_kurbo_finds_in_them_wherever_on_the_map_they_lie() {
    let (schema, mut rng, mut inside) = (schema("lat f64, lon f64"), Rng::with_seed(2), 0);
    let wrapped = |lon: f64| (lon + 180.0).rem_euclid(360.0) - 180.0;
    for _ in 0..500 {
        let ((lat, lon), size) = (position(&mut rng), 80.0 * rng.f64().powi(3) + 1e-3);
        let (low, high) = ((lat - size).max(-90.0), (lat + size).min(90.0));
        let near = |rng: &mut Rng| (lon + size * (2.0 * rng.f64() - 1.0), low + (high - low) * rng.f64());
        let corners = Vec::from_iter((0..rng.u32(3..9)).map(|_| near(&mut rng)));
        let mut path = BezPath::new();
        path.move_to(corners[0]);
        corners[1..].iter().for_each(|&corner| path.line_to(corner));
        path.close_path();
        let written = Vec::from_iter(corners.iter().map(|&(x, y)| format!("{:?} {y:?}", wrapped(x))));
        let text = format!("within(lat, lon, 'POLYGON(({}, {}))')", written.join(", "), written[0]);
        let holds = judge(&schema, &text);
        for _ in 0..40 {
            let (x, y) = near(&mut rng);
            let found = holds(&[Some(y.into()), Some(wrapped(x).into())]);
            assert_eq!(found, path.winding((x, y).into()) % 2 != 0, "{text} at {x} {y}");
            inside += u32::from(found);
        }
    }
    assert!(inside > 1_500, "{inside}");
}

#[test]
fn edges_holes_poles_and_the_date_line_are_as_the_manual_says() {
    type Points = &'static [(i32, i32)];
    let cases: [(&str, Points, Points); 7] = [
        (
            "POLYGON((0 0, 9 0, 9 9, 0 9), (3 3, 6 3, 6 6, 3 6, 3 3))",
            &[(0, 0), (9, 4), (3, 4), (1, 1)],
            &[(4, 4), (10, 4)],
        ),
        (
            "polygon ((170 0, -170 0, -170 9, 170 9, 170 0))",
            &[(180, 5), (-180, 5), (-175, 5)],
            &[(0, 5), (-169, 5)],
        ),
        ("POLYGON((170 0, 190 0, 190 9, 170 9))", &[(175, 5), (-175, 5)], &[(0, 5)]),
        (
            "POLYGON((-180 -90, 180 -90, 180 90, -180 90))",
            &[(0, 0), (180, 90), (-77, -90)],
            &[(181, 0), (0, 91)],
        ),
        ("POLYGON((0 80, 120 80, -120 80, 0 80))", &[(0, 85), (180, 81), (-60, 90)], &[(60, 79), (0, -85)]),
        (
            "POLYGON((0 -60, -120 -60, 120 -60), (0 -80, 120 -80, -120 -80))",
            &[(0, -70), (180, -70)],
            &[(0, -85), (9, -85)],
        ),
        ("MULTIPOLYGON(((0 0, 2 0, 0 2)), ((10 10, 12 10, 10 12)))", &[(1, 1), (10, 11)], &[(5, 5), (2, 2)]),
    ];
    for (area, inside, outside) in cases {
        let holds = judge(&schema("lat i32, lon i32"), &format!("within(lat, lon, '{area}')"));
        for point @ &(lon, lat) in inside.iter().chain(outside) {
            assert_eq!(
                holds(&[Some(lat.into()), Some(lon.into())]),
                inside.contains(point),
                "{area} at {point:?}"
            );
        }
    }
}

#[test]
fn networks_hold_what_ipnet_finds_in_them() {
    let (schema, mut rng, mut inside) = (schema("ip string"), Rng::with_seed(3), 0);
    let address = |bits: u128, is_short: bool| -> IpAddr {
        if is_short { Ipv4Addr::from_bits(bits as u32).into() } else { Ipv6Addr::from_bits(bits).into() }
    };
    for _ in 0..1_000 {
        let (bits, is_short) = ([rng.u128(..), rng.u128(..), 0, u128::MAX][rng.usize(..4)], rng.bool());
        let width = if is_short { 32 } else { 128 };
        let network = IpNet::new(address(bits, is_short), rng.u8(..=width)).unwrap();
        let [holds, lacks] =
            ["", "NOT"].map(|not| judge(&schema, &format!("{not} in_cidr(ip, '{network}')")));
        for _ in 0..20 {
            let near = address(bits ^ 1 << rng.u8(..width), is_short != (rng.u8(..8) == 0));
            let text = near.to_string();
            let values = [Some(text[..].into())];
            assert_eq!(
                [holds(&values), !lacks(&values)],
                [network.contains(&near); 2],
                "{near} in {network}"
            );
            inside += u32::from(network.contains(&near));
        }
        assert!(!holds(&[Some("10.0.0".into())]) && !lacks(&[Some("10.0.0".into())]));
    }
    assert!(inside > 5_000, "{inside}");
}
