//! The audit's precision against the size of a header.

use std::path::Path;

use plotters::prelude::*;
use tamis_client::{Field, FieldId, FieldType, Schema};
use tamis_paid::Audit;
use tamis_seal::call::Network;
use tamis_seal::{Definition, Header, KeyId, Run, Scope, Secret, Series, Wallet};

/// The network has this many slots, and the publisher adds each of these numbers.
const NETWORK_SLOTS: u16 = 15;
const OWN_SLOTS: [u16; 9] = [1, 2, 3, 5, 9, 15, 25, 35, 49];
const CURVES: [(u64, RGBColor); 3] =
    [(1_000, RGBColor(200, 50, 32)), (5_800, RGBColor(0, 90, 181)), (100_000, RGBColor(0, 135, 90))];

/// Writes an SVG file, and prints its points.
pub fn draw(file: &Path) -> anyhow::Result<()> {
    let area = SVGBackend::new(file, (760, 460)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(24)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d(1000.0..3500.0, 0.0..26.0)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_desc(format!(
            "header, bytes: {NETWORK_SLOTS} slots of the network's, and 1 to 49 of the publisher's"
        ))
        .x_label_formatter(&|bytes| format!("{bytes:.0}"))
        .y_desc("95% interval")
        .y_label_formatter(&|percent| format!("±{percent:.0}%"))
        .draw()?;
    for (sold, colour) in CURVES {
        let points = OWN_SLOTS.into_iter().map(|own| Ok((header_bytes(own)? as f64, precision(sold, own)?)));
        let (points, stroke) = (points.collect::<anyhow::Result<Vec<_>>>()?, colour.stroke_width(2));
        println!("{sold} keys: {points:.1?}");
        chart
            .draw_series(LineSeries::new(points, stroke.filled()).point_size(3))?
            .label(format!("{sold} keys sold"))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperRight)
        .label_font(("sans-serif", 16))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}

fn header_bytes(own: u16) -> anyhow::Result<usize> {
    let rng = &mut rand::rng();
    let (network, key) = (Network::new(Secret::random(rng)), KeyId::random(rng));
    let publisher = Wallet::generate(network.key());
    let slots = network.slots(publisher.public_key(), key, NETWORK_SLOTS);
    let (mut header, _) = Header::issue(&publisher, ("report", Series::random(rng)), key, slots, own, rng)?;
    let fields = vec![Field::required("topic", FieldType::String), Field::required("body", FieldType::Bytes)];
    let definition = Definition::new(&Schema::new("report", fields)?, FieldId(1));
    header.scope = Some(Scope { run: Run::random(rng), ordinal: 0, definition });
    Ok(header.sign(&publisher).0.0.len())
}

/// Half the interval's width, in percent of the estimate, when the publisher sees its expected share.
fn precision(sold: u64, own: u16) -> anyhow::Result<f64> {
    let slots = NETWORK_SLOTS + own;
    let audit = Audit::new(sold * u64::from(own) / u64::from(slots), slots, NETWORK_SLOTS, sold)?;
    Ok(50.0 * (audit.interval[1] - audit.interval[0]) as f64 / audit.estimate)
}
