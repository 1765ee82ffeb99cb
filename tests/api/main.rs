//! A router process as its operator meets it: the API, `tamis ctl`, the settings, tokens, TLS, state and signals.
//! `fuzz.py` and `dashboard`, beside these, drive it with schemathesis and with Chromium.

mod ctl;
mod defences;
mod events;
mod health;
mod history;
mod host;
mod lifecycle;
mod monitoring;
mod observing;
mod quotas;
mod reload;
mod rig;
mod rights;
mod rotation;
mod routes;
mod settings;
mod socket;
mod tls;
