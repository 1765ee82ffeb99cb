//! What version 2 added. The files in `v2` are never changed, and their secrets guard nothing.

mod messages;
mod stored;
