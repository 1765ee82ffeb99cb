//! Internal. Control messages between a client and its router.
