//! What operators see. A view is made on the control thread, so each reads the parts and does little work.

mod links;
mod views;

pub use self::links::{LinkState, LinkView, RouterView};
pub(crate) use self::links::{links, map};
pub use self::views::{ConnectionView, Overview, SubscriptionView, TypeView};
pub(crate) use self::views::{connections, overview, subscriptions, types};
