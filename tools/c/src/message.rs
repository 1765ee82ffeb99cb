//! Reads the last message in place.

use std::ffi::{CString, c_char};
use std::fmt::Write;
use std::mem::MaybeUninit;

use tamis_client::{Event, FieldId, Message, Schema};
use tamis_wire::message::history::nanos;

use crate::error::{Failure, Outcome, Status, c_string, guard, guard_or, word};
use crate::pointer::{required, string};
use crate::value::{CValue, Text};

/// What a message is. Later releases may add kinds, so pass over those that you do not know.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum MessageKind {
    /// Nothing has come in time, or the client has been called since.
    Nothing = 0,
    /// An event that at least one subscription matched.
    Event = 1,
    /// Events are missing here.
    Gap = 2,
    /// A subscription that waited for its type is in force.
    Active = 3,
    /// A subscription is gone.
    Ended = 4,
    /// `tamis_subscribe_all` has subscribed to one more type.
    Matched = 5,
    /// The past has been read, and what follows is live.
    Level = 6,
    /// The client has come to its `until`.
    End = 7,
    /// A key has left the views. It is read as an event that has only the key's fields.
    Left = 8,
    /// The views have had all the values so far.
    Current = 9,
}

/// The next thing in a subscriber's stream.
#[derive(Default)]
pub struct CMessage {
    /// It borrows from its client, whatever its lifetime says.
    message: Option<Message<'static>>,
    /// What C has been lent of it. Each is written once for a message, so that earlier pointers hold.
    stream: String,
    words: Option<(CString, CString)>,
}

/// What an event is known by.
#[repr(C)]
pub struct CPosition {
    /// The name of the router at which it entered.
    pub origin: Text,
    /// The name of its source, or empty.
    pub source: Text,
    /// The name of its stream.
    pub stream: Text,
    /// Its number in that stream.
    pub number: u64,
    /// When it arrived at its origin, in nanoseconds since 1970.
    pub time_ns: u64,
}

/// What a message other than an event says. What does not apply is empty or 0, and never null.
#[repr(C)]
pub struct CNotice {
    /// For `TAMIS_ACTIVE`, `TAMIS_ENDED` and `TAMIS_MATCHED`.
    pub subscription: u64,
    /// For `TAMIS_MATCHED`, and for a gap in one type.
    pub type_name: Text,
    /// A gap's reason, such as "queue_full", or the code with which a subscription ended, such as "removed".
    pub reason: *const c_char,
    /// The same for people.
    pub text: *const c_char,
    /// How many events a gap lacks, if `has_count`.
    pub count: u64,
    /// Whether that is known.
    pub has_count: bool,
}

impl CMessage {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.stream.clear();
        if matches!(self.message, Some(Message::Event(_)) | None) && self.words.is_none() {
            // A delivery owns nothing, and this saves a call for each event.
            std::mem::forget(self.message.take());
        } else {
            (self.message, self.words) = (None, None);
        }
    }

    /// It must be clear.
    #[inline(always)]
    pub fn set(&mut self, message: Message<'static>) {
        std::mem::forget(self.message.replace(message));
    }

    #[inline(always)]
    fn event(&self) -> Option<Event<'_>> {
        match &self.message {
            Some(Message::Event(delivery)) => Some(delivery.event()),
            Some(Message::Left(left)) => Some(left.event()),
            _ => None,
        }
    }
}

#[inline(always)]
fn event(message: Option<&CMessage>) -> Outcome<Event<'_>> {
    required(message, "message")?.event().ok_or_else(no_event)
}

#[cold]
fn no_event() -> Failure {
    Failure::misuse("the message is no event, or its client has been called since it came")
}

/// What a message is. For null it is `TAMIS_NOTHING`.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_kind_of(message: Option<&CMessage>) -> MessageKind {
    guard_or(MessageKind::Nothing, || {
        Ok(match message.and_then(|it| it.message.as_ref()) {
            Some(Message::Event(_)) => MessageKind::Event,
            Some(Message::Gap(_)) => MessageKind::Gap,
            Some(Message::Active(_)) => MessageKind::Active,
            Some(Message::Ended(..)) => MessageKind::Ended,
            Some(Message::Matched(..)) => MessageKind::Matched,
            Some(Message::Level) => MessageKind::Level,
            Some(Message::End) => MessageKind::End,
            Some(Message::Left(_)) => MessageKind::Left,
            Some(Message::Current) => MessageKind::Current,
            _ => MessageKind::Nothing,
        })
    })
}

/// An event's type, or null for another message. It lasts as long as the message.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_message_schema(message: Option<&CMessage>) -> Option<&Schema> {
    guard_or(None, || Ok(message.and_then(CMessage::event).map(|event| event.schema())))
}

/// The value of an event's field with this name. It is absent if the event or its type lacks the field.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_message_field(
    message: Option<&CMessage>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<CValue>>,
) -> Status {
    guard(|| {
        // SAFETY: by the header's rules, strings end in a zero and last for the call.
        let name = unsafe { string(name, "name") }?;
        required(out, "out")?.write(CValue::of(event(message)?.field(name)));
        Ok(())
    })
}

/// The values of `count` fields, from the index `first` on, with no look-up. Those past the type's last are absent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_message_values(
    message: Option<&CMessage>,
    first: usize,
    out: *mut CValue,
    count: usize,
) -> Status {
    guard(|| {
        let event = event(message)?;
        required((count == 0 || !out.is_null()).then_some(()), "out")?;
        for nth in 0..count {
            // SAFETY: it is not null, and by the header's rules has room for `count` values.
            let place = unsafe { &mut *out.add(nth).cast::<MaybeUninit<CValue>>() };
            let field = u16::try_from(first.saturating_add(nth)).unwrap_or(u16::MAX);
            place.write(CValue::of(event.get(FieldId(field))));
        }
        Ok(())
    })
}

/// The ids of the subscriptions that match an event, ascending. It writes at most `capacity` of them to `out`, and how
/// many there are to `count`. The first call indexes the client's filters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_message_matched(
    message: Option<&mut CMessage>,
    out: *mut u64,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let Some(Message::Event(delivery)) = &mut required(message, "message")?.message else {
            return Err(no_event());
        };
        required((capacity == 0 || !out.is_null()).then_some(()), "out")?;
        let matched = delivery.matched();
        required(count, "count")?.write(matched.len());
        for (nth, id) in matched.iter().take(capacity).enumerate() {
            // SAFETY: it is not null, and by the header's rules has room for `capacity` ids.
            unsafe { out.add(nth).write(id.0) };
        }
        Ok(())
    })
}

/// Whether the message is an event with a position, which it then writes to `out`.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_message_position(
    message: Option<&mut CMessage>,
    out: Option<&mut MaybeUninit<CPosition>>,
) -> bool {
    guard_or(false, || {
        let (it, out) = (required(message, "message")?, required(out, "out")?);
        let Some(Message::Event(delivery)) = &it.message else { return Ok(false) };
        let Some(position) = delivery.position() else { return Ok(false) };
        if it.stream.is_empty() {
            write!(it.stream, "{}", position.stream()).ok();
        }
        out.write(CPosition {
            origin: Text::of(position.origin()),
            source: Text::of(position.source().unwrap_or_default()),
            stream: Text::of(&it.stream),
            number: position.number(),
            time_ns: nanos(position.time()),
        });
        Ok(true)
    })
}

/// What a message says, other than an event's values.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_message_notice(
    message: Option<&mut CMessage>,
    out: Option<&mut MaybeUninit<CNotice>>,
) -> Status {
    guard(|| {
        let it = required(message, "message")?;
        let (reason, text) = it.words.get_or_insert_with(|| match &it.message {
            Some(Message::Gap(gap)) => (word(gap.reason), c_string(gap)),
            Some(Message::Ended(_, refusal)) => (word(refusal.code), c_string(refusal)),
            _ => Default::default(),
        });
        let (subscription, type_name, count) = match &it.message {
            Some(Message::Gap(gap)) => (0, gap.type_name.as_deref().unwrap_or_default(), gap.count),
            Some(Message::Active(id) | Message::Ended(id, _)) => (id.0, "", None),
            Some(Message::Matched(id, type_name)) => (id.0, type_name.as_str(), None),
            _ => (0, "", None),
        };
        required(out, "out")?.write(CNotice {
            subscription,
            type_name: Text::of(type_name),
            reason: reason.as_ptr(),
            text: text.as_ptr(),
            count: count.unwrap_or(0),
            has_count: count.is_some(),
        });
        Ok(())
    })
}
