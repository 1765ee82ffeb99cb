//! What operators see. A view is made on the control thread, so each reads the parts and does little work.

mod links;
mod views;

pub use self::links::{LinkState, LinkView, RouterView};
pub use self::views::{ConnectionView, Overview, SubscriptionView, TokenView, TypeView, Views};
pub use tamis_index::{KeySlots, residual_work};
