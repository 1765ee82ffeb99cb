//! What the forwarder's tests share.

use std::time::Duration;

use tamis_dataplane::Settings;

pub const SETTINGS: Settings = Settings {
    is_networked: false,
    repair_hold: Duration::from_secs(5),
    spin: Duration::ZERO,
    burst_events: 32,
    send_bytes: 4 << 20,
    event_bytes: 1 << 20,
    filter_bytes: 1 << 20,
    queue_bytes: 64 << 20,
    queue_total_bytes: 1 << 30,
    block_bytes: 1 << 20,
    conflate_bytes: 16 << 10,
    residual_share: 256,
    source_wait: Duration::ZERO,
    memory_bytes: 1 << 30,
    client_timeout: Duration::from_secs(30),
};
