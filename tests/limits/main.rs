//! Promise 8: at each limit, and in each poor environment, a router refuses clearly and harms no other client.

mod costly;
mod environments;
mod memory;
mod refusals;
mod rig;
mod sizes;
mod turns;
