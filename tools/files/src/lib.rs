//! CSV, JSON and schema files as Tamis events and types.
