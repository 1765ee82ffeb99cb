//! Numbers as people read them.

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A count with its noun: `1 packet`, `2,000 packets`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// Nanoseconds to three digits in the unit that suits them: `41.5 µs`.
pub fn duration(nanos: f64) -> String {
    scaled(nanos, &[(3.6e12, " h"), (6e10, " min"), (1e9, " s"), (1e6, " ms"), (1e3, " µs"), (1.0, " ns")])
}

/// A rate to three digits: `1.25 M/s`.
pub fn rate(per_second: f64) -> String {
    scaled(per_second, &[(1e6, " M/s"), (1e3, " k/s"), (1.0, "/s")])
}

fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (size, unit) = units.iter().find(|(size, _)| value >= size * 0.9995).unwrap_or(&units[units.len() - 1]);
    let value = value / size;
    let scale = if value >= 100.0 { 1.0 } else if value >= 10.0 { 10.0 } else { 100.0 };
    format!("{}{unit}", (value * scale).round() / scale)
}
