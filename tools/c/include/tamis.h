// libtamis, the C client of the Tamis router. Its manual is c.md. cbindgen made this file, so do not edit it.
//
// The rules for every function:
//
// - A pointer is null or points to what its type says. A `const char *` ends in a zero, an array is as long as its
//   count, and a value holds what its kind says. Null is refused unless the function says otherwise, and so is text
//   that is not UTF-8. Freeing null does nothing.
// - The library copies what it keeps of an argument.
// - A call that fails returns a status other than TAMIS_OK, and tamis_error_message() says why.
// - A handle is used by one thread at a time. A message counts as part of its client.
// - A message, and all that was read from it, lasts until the next call that is given its client.

#ifndef TAMIS_H
#define TAMIS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How to connect.
typedef struct tamis_options tamis_options;

// Values for a filter's `:names`.
typedef struct tamis_params tamis_params;

// A type of event: a name, fields and perhaps a key.
typedef struct tamis_schema tamis_schema;

// How a call went. Later releases may add failures.
enum tamis_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // It succeeded.
    TAMIS_OK = 0,
    // An argument is null, is not UTF-8 or makes no sense here. The client works on.
    TAMIS_MISUSE = 1,
    // A value does not fit its field. The client works on.
    TAMIS_MISFIT = 2,
    // The router refused a request. The client works on.
    TAMIS_REFUSED = 3,
    // The router did not forward an event. The client works on.
    TAMIS_REJECTED = 4,
    // The client has reconnected, and some events may be lost. It works on.
    TAMIS_UNCONFIRMED = 5,
    // No router could be reached.
    TAMIS_UNREACHABLE = 6,
    // The connection broke.
    TAMIS_BROKEN = 7,
    // The router ended the connection.
    TAMIS_CLOSED = 8,
    // The router did not answer in time.
    TAMIS_SILENT = 9,
    // The router sent something that is not the protocol.
    TAMIS_PROTOCOL = 10,
    // The events cannot travel the way that the `transport` option asks for.
    TAMIS_TRANSPORT = 11,
    // The authorities could not be read, or the handshake failed.
    TAMIS_TLS = 12,
    // The system refused a resource, such as a descriptor.
    TAMIS_SYSTEM = 13,
    // A bug in the library. The client can only be closed.
    TAMIS_INTERNAL = 14,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tamis_status tamis_status;
#else
typedef uint32_t tamis_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a message is. Later releases may add kinds, so pass over those that you do not know.
enum tamis_message_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Nothing has come in time, or the client has been called since.
    TAMIS_NOTHING = 0,
    // An event that at least one subscription matched.
    TAMIS_EVENT = 1,
    // Events are missing here.
    TAMIS_GAP = 2,
    // A subscription that waited for its type is in force.
    TAMIS_ACTIVE = 3,
    // A subscription is gone.
    TAMIS_ENDED = 4,
    // `tamis_subscribe_all` has subscribed to one more type.
    TAMIS_MATCHED = 5,
    // The past has been read, and what follows is live.
    TAMIS_LEVEL = 6,
    // The client has come to its `until`.
    TAMIS_END = 7,
    // A key has left the views. It is read as an event that has only the key's fields.
    TAMIS_LEFT = 8,
    // The views have had all the values so far.
    TAMIS_CURRENT = 9,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tamis_message_kind tamis_message_kind;
#else
typedef uint32_t tamis_message_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a value is. Later releases may add kinds.
enum tamis_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // No value. As a parameter it is NULL.
    TAMIS_ABSENT = 0,
    // A `bool`, in `as.boolean`.
    TAMIS_BOOL = 1,
    // An `i32` or `i64`, in `as.i64`.
    TAMIS_INT = 2,
    // A `u32` or `u64`, in `as.u64`.
    TAMIS_UINT = 3,
    // An `f64`, in `as.f64`.
    TAMIS_FLOAT = 4,
    // A `decimal`: `as.i64` has its digits, and `scale` of them follow the point.
    TAMIS_DECIMAL = 5,
    // Nanoseconds since 1970-01-01 UTC, in `as.i64`.
    TAMIS_TIMESTAMP = 6,
    // UTF-8, in `as.text`.
    TAMIS_STRING = 7,
    // Any bytes, in `as.text`.
    TAMIS_BYTES = 8,
    // The text of a JSON value, in `as.text`.
    TAMIS_JSON = 9,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tamis_kind tamis_kind;
#else
typedef uint32_t tamis_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// One connection to a router, for any number of publications and subscriptions.
typedef struct tamis_client tamis_client;

// The next thing in a subscriber's stream.
typedef struct tamis_message tamis_message;

// A client's right to publish one type. It outlasts a reconnection.
typedef struct tamis_publication tamis_publication;

// Bytes that belong to somebody else. They do not end in a zero.
typedef struct tamis_text {
    // The first byte. The library never gives null, and takes it only with a size of 0.
    const char *data;
    // How many there are.
    size_t size;
} tamis_text;

// What a value holds. Its kind says in which member.
typedef union tamis_content {
    bool boolean;
    int64_t i64;
    uint64_t u64;
    double f64;
    struct tamis_text text;
} tamis_content;

// The value of a field or a parameter. `tamis_int`, `tamis_string` and their like make one.
typedef struct tamis_value {
    // A `tamis_kind`.
    uint32_t kind;
    // For a decimal, how many digits follow the point.
    uint32_t scale;
    // The content.
    union tamis_content as;
} tamis_value;

// What an event is known by.
typedef struct tamis_position {
    // The name of the router at which it entered.
    struct tamis_text origin;
    // The name of its source, or empty.
    struct tamis_text source;
    // The name of its stream.
    struct tamis_text stream;
    // Its number in that stream.
    uint64_t number;
    // When it arrived at its origin, in nanoseconds since 1970.
    uint64_t time_ns;
} tamis_position;

// What a message other than an event says. What does not apply is empty or 0, and never null.
typedef struct tamis_notice {
    // For `TAMIS_ACTIVE`, `TAMIS_ENDED` and `TAMIS_MATCHED`.
    uint64_t subscription;
    // For `TAMIS_MATCHED`, and for a gap in one type.
    struct tamis_text type_name;
    // A gap's reason, such as "queue_full", or the code with which a subscription ended, such as "removed".
    const char *reason;
    // The same for people.
    const char *text;
    // How many events a gap lacks, if `has_count`.
    uint64_t count;
    // Whether that is known.
    bool has_count;
} tamis_notice;

// One field of a type.
typedef struct tamis_field {
    // Its name, which lasts until the schema is changed or gone.
    struct tamis_text name;
    // The kind of its values.
    tamis_kind kind;
    // For a decimal, how many digits follow the point.
    uint32_t scale;
    // For an integer, 32 or 64.
    uint32_t bits;
    // Whether an event may leave it out.
    bool is_optional;
    // Whether it is part of the type's key.
    bool is_key;
} tamis_field;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *tamis_version(void);

// Connects to the first router that answers, of "HOST:PORT,HOST:PORT,...". `options` may be null.
tamis_status tamis_connect(const char *routers, const tamis_options *options, struct tamis_client **out);

// Sends what is left of the batch, and frees the client. Only `tamis_sync` tells whether the router took it.
void tamis_close(struct tamis_client *client);

// A descriptor for the caller's own loop. Whenever it is readable, call `tamis_recv` with a timeout of 0 until that
// gives `TAMIS_NOTHING`. It stays the same until `tamis_close`, which closes it. Do not read from it.
tamis_status tamis_fd(struct tamis_client *client,
                      int *out);

// The router's definition of a type, or null if it has none. Free it with `tamis_schema_free`.
tamis_status tamis_describe(struct tamis_client *client, const char *type_name, tamis_schema **out);

// Adds a type, or appends optional fields to it.
tamis_status tamis_declare(struct tamis_client *client, const tamis_schema *schema);

// Why this thread's last failed call failed, for people. It is never null, and lasts until the thread's next failure.
const char *tamis_error_message(void);

// The code of that failure if it was a refusal, such as "bad_filter" or "denied", and otherwise null. It lasts as long.
const char *tamis_error_code(void);

// After `TAMIS_REJECTED`, which of the client's events it was, from 1. After `TAMIS_UNCONFIRMED`, how many are in doubt.
uint64_t tamis_error_number(void);

// What a message is. For null it is `TAMIS_NOTHING`.
tamis_message_kind tamis_kind_of(const struct tamis_message *message);

// An event's type, or null for another message. It lasts as long as the message.
const tamis_schema *tamis_message_schema(const struct tamis_message *message);

// The value of an event's field with this name. It is absent if the event or its type lacks the field.
tamis_status tamis_message_field(const struct tamis_message *message,
                                 const char *name,
                                 struct tamis_value *out);

// The values of `count` fields, from the index `first` on, with no look-up. Those past the type's last are absent.
tamis_status tamis_message_values(const struct tamis_message *message,
                                  size_t first,
                                  struct tamis_value *out,
                                  size_t count);

// The ids of the subscriptions that match an event, ascending. It writes at most `capacity` of them to `out`, and how
// many there are to `count`. The first call indexes the client's filters.
tamis_status tamis_message_matched(struct tamis_message *message,
                                   uint64_t *out,
                                   size_t capacity,
                                   size_t *count);

// Whether the message is an event with a position, which it then writes to `out`.
bool tamis_message_position(struct tamis_message *message, struct tamis_position *out);

// What a message says, other than an event's values.
tamis_status tamis_message_notice(struct tamis_message *message, struct tamis_notice *out);

// The default options. Free them with `tamis_options_free`.
tamis_options *tamis_options_new(void);

// Sets an option, such as "reconnect" to "60s" or "current" to "true". The manual lists them.
tamis_status tamis_options_set(tamis_options *options, const char *name, const char *value);

// Frees options. A client that was made with them has its own copy.
void tamis_options_free(tamis_options *options);

// No parameters yet. Free them with `tamis_params_free`.
tamis_params *tamis_params_new(void);

// Gives `:name` a copy of a value, in place of any that it had. Bytes and JSON cannot be parameters.
tamis_status tamis_params_set(tamis_params *params, const char *name, struct tamis_value value);

// The same with a list, for `IN :name`.
tamis_status tamis_params_set_list(tamis_params *params,
                                   const char *name,
                                   const struct tamis_value *values,
                                   size_t count);

// Lets the filter name fields that its type lacks. Each counts as absent until the type gains it.
tamis_status tamis_params_allow_late_fields(tamis_params *params);

// Frees parameters. A subscription that was made with them has its own copy.
void tamis_params_free(tamis_params *params);

// Declares a type and prepares to publish it. Free the publication with `tamis_publication_free`.
tamis_status tamis_advertise(struct tamis_client *client,
                             const tamis_schema *schema,
                             struct tamis_publication **out);

// Adds an event to the batch. The values are in the order of the advertised schema's fields, and those past `count`
// are absent. A number of another kind is taken if its field holds it exactly. They may point into the last message.
tamis_status tamis_publish(struct tamis_client *client,
                           struct tamis_publication *publication,
                           const struct tamis_value *values,
                           size_t count);

// Adds the deletion of a key to the batch. The values are as for `tamis_publish`, and only the key's are needed.
tamis_status tamis_delete(struct tamis_client *client,
                          struct tamis_publication *publication,
                          const struct tamis_value *values,
                          size_t count);

// Tells the type's subscribers that the publisher's own source lost `count` events here, or with 0 an unknown number.
tamis_status tamis_announce_gap(struct tamis_client *client,
                                const struct tamis_publication *publication,
                                uint64_t count);

// Frees a publication, before or after its client is closed.
void tamis_publication_free(struct tamis_publication *publication);

// Gives a source's next event this number, and those after it count up. One that no copy of the source sends is a gap.
tamis_status tamis_set_number(struct tamis_client *client,
                              uint64_t number);

// The same, but the numbers that are passed over stand for no event, and so are no gap.
tamis_status tamis_skip_to_number(struct tamis_client *client, uint64_t number);

// Sends the batch. It waits for as long as a `block` subscriber holds this publisher back.
tamis_status tamis_flush(struct tamis_client *client);

// Returns once the router has taken every event so far.
tamis_status tamis_sync(struct tamis_client *client);

// How many of a source's events the router had had already, as of the last `tamis_sync`.
tamis_status tamis_repeats(struct tamis_client *client, uint64_t *out);

// Waits for the next message, for at most `timeout_ms`: with 0 not at all, and with -1 for ever. If none has come, the
// message's kind is `TAMIS_NOTHING`. The message belongs to the client, and lasts until the next call on that.
tamis_status tamis_recv(struct tamis_client *client,
                        int timeout_ms,
                        struct tamis_message **out);

// A type with no fields yet. Free it with `tamis_schema_free`.
tamis_status tamis_schema_new(const char *name, tamis_schema **out);

// Appends a field. `kind` is written as in a schema file: "i64", "string", "decimal(4)".
tamis_status tamis_schema_add(tamis_schema *schema, const char *name, const char *kind, bool is_optional);

// Makes these fields the key. A key lasts for `expire_ms` without an update, or with 0 for ever.
tamis_status tamis_schema_set_key(tamis_schema *schema,
                                  const char *const *fields,
                                  size_t count,
                                  uint64_t expire_ms);

// The type's name, which lasts until the schema is changed or gone. It is empty for null.
struct tamis_text tamis_schema_name(const tamis_schema *schema);

// How many fields it has, or 0 for null.
size_t tamis_schema_count(const tamis_schema *schema);

// The field at `index`, from 0.
tamis_status tamis_schema_field(const tamis_schema *schema, size_t index, struct tamis_field *out);

// The index of the field with this name, or -1. On one client it stays the same as the type grows or is revised.
int32_t tamis_schema_find(const tamis_schema *schema,
                          const char *name);

// Frees a schema from `tamis_schema_new` or `tamis_describe`.
void tamis_schema_free(tamis_schema *schema);

// Subscribes, and returns when that is in force or waits for its type. An empty filter matches every event.
// `params` may be null, and so may `out`, which gets the subscription's id.
tamis_status tamis_subscribe(struct tamis_client *client,
                             const char *type_name,
                             const char *filter,
                             const tamis_params *params,
                             uint64_t *out);

// Subscribes to every type whose name starts with `prefix`, those declared later too. `TAMIS_MATCHED` tells of each.
tamis_status tamis_subscribe_all(struct tamis_client *client,
                                 const char *prefix,
                                 const char *filter,
                                 const tamis_params *params);

// Replaces a filter and its parameters, atomically. No event that fails them follows, unless `keep_arrived` is set.
tamis_status tamis_update(struct tamis_client *client,
                          uint64_t subscription,
                          const char *filter,
                          const tamis_params *params);

// The same, but it changes only the parameters that `params` names.
tamis_status tamis_update_params(struct tamis_client *client,
                                 uint64_t subscription,
                                 const tamis_params *params);

// Ends a subscription.
tamis_status tamis_unsubscribe(struct tamis_client *client, uint64_t subscription);

// Whether a subscription waits for its type. `TAMIS_ACTIVE` or `TAMIS_ENDED` ends the wait.
tamis_status tamis_is_waiting(struct tamis_client *client, uint64_t subscription, bool *out);

// A subscription's likely mistakes, one to a line. The string lasts until the next call on the client.
tamis_status tamis_warnings(struct tamis_client *client, uint64_t subscription, const char **out);

// The place after the last message received, for another client's `cursor` option, or null if it has none.
// The string lasts until the next call on the client.
tamis_status tamis_cursor(struct tamis_client *client, const char **out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TAMIS_H */

#include "tamis_values.h"
