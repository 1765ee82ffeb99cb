//! The summaries that Tamis routers send upstream.
