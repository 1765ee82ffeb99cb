//! What operators see and change. Each call runs on the control thread, so it does little work.

mod links;
mod operator;
mod views;

pub use self::links::{LinkState, LinkView, RouterView};
pub use self::operator::Operator;
pub use self::views::{ConnectionView, Overview, SubscriptionView, TokenView, TypeView, Views};
pub use tamis_index::{KeySlots, residual_work};
