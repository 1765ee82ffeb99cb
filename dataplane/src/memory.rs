//! The router's one total of memory, and who holds what of it.
//!
//! Whatever a client can make grow has a [`Charge`] on that client's [`Account`]. A charge may grow
//! until it is as large as what is still free, so however many are greedy, some is left for the next.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use tamis_wire::message::{Code, Refusal};

use crate::Quota;

/// One part in so many is kept for [`Term::Brief`] charges.
const RESERVE_SHARE: usize = 8;

/// What every connection pays for when it opens, so that it can go on working when all else is taken.
pub mod included {
    /// The first chunk of its queue.
    pub const QUEUE_BYTES: usize = 16 << 10;
    /// A frame that has come in part.
    pub const FRAME_BYTES: usize = 4 << 10;
    /// Requests that wait for their turn.
    pub const REQUEST_BYTES: usize = 4 << 10;
    /// A few subscriptions.
    pub const SUBSCRIPTION_BYTES: usize = 4 << 10;
    /// All of those, and the connection's own state.
    pub const CONNECTION_BYTES: usize =
        QUEUE_BYTES + FRAME_BYTES + REQUEST_BYTES + SUBSCRIPTION_BYTES + (4 << 10);
}

/// The total.
#[derive(Debug)]
pub struct Memory {
    limit: AtomicUsize,
    used: AtomicUsize,
    aside: AtomicUsize,
}

/// A total with no limit.
impl Default for Memory {
    fn default() -> Self {
        Self { limit: AtomicUsize::new(usize::MAX), used: AtomicUsize::new(0), aside: AtomicUsize::new(0) }
    }
}

impl Memory {
    /// The sum of all charges.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// What that sum may come to.
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// Charges that are past a lower limit stay, and cannot grow.
    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }

    /// Keeps so much of the limit for history, which then grows without taking what anybody has counted on.
    pub fn set_aside(&self, bytes: usize) {
        self.aside.store(bytes, Relaxed);
    }

    fn taken(&self) -> usize {
        self.used().saturating_add(self.aside.load(Relaxed))
    }

    fn free(&self, term: Term) -> usize {
        let limit = self.limit();
        let reserve = if term == Term::Lasting { limit / RESERVE_SHARE } else { 0 };
        (limit - reserve).saturating_sub(self.taken())
    }
}

/// For how long memory is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// For as long as the client likes.
    Lasting,
    /// For work that is under way. It may come from the reserve, so that clients which hoard do not stop it.
    Brief,
}

/// One holder of memory: a connection, an HTTP request, or a token's types.
#[derive(Debug, Default)]
pub struct Account {
    memory: Arc<Memory>,
    quota: OnceLock<Arc<Quota>>,
    bytes: AtomicUsize,
}

impl Account {
    /// An empty account.
    pub fn new(memory: Arc<Memory>, quota: Option<Arc<Quota>>) -> Arc<Self> {
        let quota = quota.map_or_else(OnceLock::new, OnceLock::from);
        Arc::new(Self { memory, quota, bytes: AtomicUsize::new(0) })
    }

    /// Its holder has shown a token. Each charge counts against that from its next change on.
    pub fn set_quota(&self, quota: Arc<Quota>) {
        let is_first = self.quota.set(quota).is_ok();
        debug_assert!(is_first, "a connection shows one token");
    }

    /// Its token's quota.
    pub fn quota(&self) -> Option<&Arc<Quota>> {
        self.quota.get()
    }

    /// The sum of its charges.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }
}

/// The memory of one thing. Dropping it gives that back.
#[derive(Debug)]
pub struct Charge {
    bytes: usize,
    /// So much of it is paid for by another charge.
    included: usize,
    /// What the account and the total have been told, and what the token has.
    booked: usize,
    booked_to_quota: usize,
    account: Arc<Account>,
}

impl Charge {
    /// A charge of nothing yet.
    pub fn new(account: Arc<Account>) -> Self {
        Self::including(0, account)
    }

    /// The same for something whose first bytes are [`included`] in the connection's charge.
    pub fn including(included: usize, account: Arc<Account>) -> Self {
        Self { bytes: 0, included, booked: 0, booked_to_quota: 0, account }
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The account that it is on.
    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// The size that it may have now.
    pub fn ceiling(&self, term: Term) -> usize {
        let own = self.account.quota().map_or(usize::MAX, |quota| quota.free_bytes());
        self.ceiling_within(own.min(self.growth(term)))
    }

    /// Whether it may have this size now.
    #[inline]
    pub fn allows(&self, bytes: usize, term: Term) -> bool {
        bytes <= self.included.max(self.bytes) || bytes <= self.ceiling(term)
    }

    /// Whether the router has the memory for this size at all, whatever the token's quota says.
    pub fn is_possible(&self, bytes: usize) -> bool {
        self.has_room_in_router(bytes, Term::Brief)
    }

    /// The same once so much of what others hold has been given back.
    pub fn is_possible_without(&self, bytes: usize, passing_bytes: usize) -> bool {
        let memory = &self.account.memory;
        let free = memory.limit().saturating_sub(memory.taken().saturating_sub(passing_bytes));
        bytes <= self.ceiling_within(free.saturating_sub(self.booked) / 2)
    }

    /// The same as [`is_possible`](Self::is_possible), on either term.
    pub fn has_room_in_router(&self, bytes: usize, term: Term) -> bool {
        bytes <= self.ceiling_within(self.growth(term))
    }

    /// Whether not even the router's reserve has anything left.
    pub fn is_router_exhausted(&self) -> bool {
        self.account.memory.free(Term::Brief) == 0
    }

    /// Changes its size, if it [may](Self::allows). The refusal says that there is no memory for `what`.
    pub fn try_resize(&mut self, bytes: usize, term: Term, what: &str) -> Result<(), Refusal> {
        if !self.allows(bytes, term) {
            return Err(self.refusal(bytes, what));
        }
        self.resize(bytes);
        Ok(())
    }

    /// Changes its size, whatever the limits: for memory that is taken already.
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        self.bytes = bytes;
        let due = bytes.saturating_sub(self.included);
        if due != 0 || self.booked != 0 {
            self.book(due);
        }
    }

    /// Names the limit that keeps it from having this size.
    #[cold]
    pub fn refusal(&self, bytes: usize, what: &str) -> Refusal {
        let (more, memory) = (bytes.saturating_sub(self.included + self.booked), &self.account.memory);
        if let Some(Err(refusal)) = self.account.quota().map(|quota| quota.check_bytes(more, what)) {
            return refusal;
        }
        let (used, limit) = (memory.taken(), memory.limit());
        let message = format!(
            "there is no memory for {what}: {used} of the router's {limit} bytes are taken \
             (`limit.memory_bytes`), and no client may hold more than is left"
        );
        Refusal::new(Code::Limit, message)
    }

    /// After growing by this much, it would be as large as what is free.
    fn growth(&self, term: Term) -> usize {
        self.account.memory.free(term).saturating_sub(self.booked) / 2
    }

    fn ceiling_within(&self, growth: usize) -> usize {
        (self.included + self.booked).saturating_add(growth)
    }

    /// A difference wraps, so that one addition serves both ways.
    fn book(&mut self, due: usize) {
        let change = due.wrapping_sub(std::mem::replace(&mut self.booked, due));
        if change != 0 {
            self.account.memory.used.fetch_add(change, Relaxed);
            self.account.bytes.fetch_add(change, Relaxed);
        }
        if let Some(quota) = self.account.quota().filter(|_| due != self.booked_to_quota) {
            quota.add_bytes(due.wrapping_sub(std::mem::replace(&mut self.booked_to_quota, due)));
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(limit: usize) -> Arc<Memory> {
        let memory = Arc::<Memory>::default();
        memory.set_limit(limit);
        memory
    }

    fn greedy(account: &Arc<Account>, term: Term) -> Charge {
        let mut charge = Charge::new(account.clone());
        while charge.try_resize(charge.bytes() + 1, term, "one more byte").is_ok() {}
        charge
    }

    #[test]
    fn each_greedy_charge_leaves_as_much_as_it_took_and_lasting_ones_leave_the_reserve() {
        let memory = memory(8_000);
        let account = Account::new(memory.clone(), None);
        let charges = [(); 3].map(|()| greedy(&account, Term::Lasting));
        assert_eq!(charges.each_ref().map(Charge::bytes), [3_500, 1_750, 875]);
        let rest = [(); 20].map(|()| greedy(&account, Term::Lasting));
        assert_eq!((memory.used(), greedy(&account, Term::Brief).bytes()), (6_999, 500));
        assert!(rest[19].refusal(1, "it").message.contains("`limit.memory_bytes`"));
        drop((charges, rest));
        assert_eq!((memory.used(), account.bytes()), (0, 0));
    }

    #[test]
    fn what_is_included_is_there_when_all_else_is_taken() {
        let memory = memory(0);
        let mut charge = Charge::including(100, Account::new(memory.clone(), None));
        assert!(charge.try_resize(100, Term::Lasting, "it").is_ok() && !charge.allows(101, Term::Brief));
        assert_eq!(memory.used(), 0);
    }

    #[test]
    fn a_token_pays_for_all_its_accounts_from_when_it_is_shown() {
        let (memory, quota) = (memory(1 << 20), Arc::new(Quota::new("t".into())));
        quota.set_limits(Some(1_000), None);
        let mut early = Charge::new(Account::new(memory.clone(), None));
        early.resize(300);
        early.account().set_quota(quota.clone());
        early.resize(300);
        let late = greedy(&Account::new(memory, Some(quota.clone())), Term::Brief);
        assert_eq!(late.bytes(), 700);
        assert!(late.refusal(701, "it").message.contains("`max_memory_bytes`"));
        drop((early, late));
        assert_eq!(quota.bytes(), 0);
    }
}
