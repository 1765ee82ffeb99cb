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

/// A rate to three figures: `1.25 M/s`.
pub fn rate(per_second: f64) -> String {
    let (value, unit) = match per_second {
        999_500.0.. => (per_second / 1e6, " M/s"),
        999.5.. => (per_second / 1e3, " k/s"),
        _ => (per_second, "/s"),
    };
    let scale = 10_f64.powi(2 - value.max(1.0).log10() as i32);
    format!("{}{unit}", (value * scale).round() / scale)
}
