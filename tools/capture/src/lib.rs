//! Packet captures and market feeds as Tamis events.
