// What the header promises, beyond the scenarios: contract ADDRESS tcp|shm. It needs the address sanitizer.

#define _DEFAULT_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <tamis.h>

#define HOLDS(condition) holds(condition, #condition, __LINE__)
#define OK(call) HOLDS((call) == TAMIS_OK)
#define FAILS(call, status, words) HOLDS((call) == (status) && strstr(tamis_error_message(), words))

// GCC ships the sanitizer without this function's header.
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t), void (*)(const volatile void *));

static const char *router, *transport;
static size_t allocations;

static void holds(bool condition, const char *text, int line) {
    if (!condition) {
        fprintf(stderr, "contract.c:%d: %s\nthe last error: %s\n", line, text, tamis_error_message());
        exit(1);
    }
}

static void count_malloc(const volatile void *block, size_t size) { (void)block, (void)size, allocations++; }
static void ignore_free(const volatile void *block) { (void)block; }

static tamis_client *open_with(const char *name, const char *value) {
    tamis_options *options = tamis_options_new();
    tamis_client *client;
    OK(tamis_options_set(options, "transport", transport));
    OK(tamis_options_set(options, name, value));
    OK(tamis_connect(router, options, &client));
    tamis_options_free(options);
    return client;
}

static tamis_publication *advertise(tamis_client *client, const char *name) {
    tamis_schema *schema;
    tamis_publication *publication;
    OK(tamis_schema_new(name, &schema));
    OK(tamis_schema_add(schema, "n", "i32", false));
    OK(tamis_schema_add(schema, "text", "string", true));
    OK(tamis_advertise(client, schema, &publication));
    tamis_schema_free(schema);
    return publication;
}

static void send_one(tamis_client *client, tamis_publication *publication, int64_t n) {
    OK(tamis_publish(client, publication, (tamis_value[]){tamis_int(n), tamis_string("Søren")}, 2));
}

static void null_and_bad_text_are_refused(void) {
    tamis_client *client = (tamis_client *)&client;
    tamis_message *message;
    tamis_value value;
    FAILS(tamis_connect(NULL, NULL, &client), TAMIS_MISUSE, "`routers` is null");
    HOLDS(client == NULL && tamis_error_code() == NULL);
    FAILS(tamis_connect(router, NULL, NULL), TAMIS_MISUSE, "`out` is null");
    FAILS(tamis_connect("\xff", NULL, &client), TAMIS_MISUSE, "not UTF-8");
    FAILS(tamis_flush(NULL), TAMIS_MISUSE, "`client` is null");
    FAILS(tamis_recv(NULL, 0, &message), TAMIS_MISUSE, "`client` is null");
    FAILS(tamis_message_field(message, "n", &value), TAMIS_MISUSE, "`message` is null");
    HOLDS(tamis_kind_of(NULL) == TAMIS_NOTHING && !tamis_message_schema(NULL) && tamis_schema_find(NULL, "n") == -1);
    tamis_close(NULL), tamis_schema_free(NULL), tamis_publication_free(NULL);

    tamis_options *options = tamis_options_new();
    FAILS(tamis_options_set(options, "tokn", "x"), TAMIS_MISUSE, "`tokn`");
    FAILS(tamis_options_set(options, "reconnect", "soon"), TAMIS_MISUSE, "such as 500ms");
    FAILS(tamis_options_set(options, "token", NULL), TAMIS_MISUSE, "`value` is null");
    OK(tamis_options_set(options, "transport", "udp"));
    HOLDS(tamis_connect(router, options, &client) != TAMIS_OK && strstr(tamis_error_message(), "--udp"));
    tamis_options_free(options);
}

static void bad_values_are_refused_and_leave_nothing_behind(void) {
    tamis_client *client = open_with("name", "bad"), *other = open_with("name", "other");
    tamis_publication *events = advertise(client, "bad");
    OK(tamis_subscribe(other, "bad", "", NULL, NULL));
    struct {
        tamis_value values[3];
        size_t count;
        tamis_status status;
        const char *words;
    } cases[] = {
        {{tamis_int(1), tamis_string("\xc3")}, 2, TAMIS_MISUSE, "`text` is not UTF-8"},
        {{tamis_int(1), tamis_string(NULL)}, 2, TAMIS_MISUSE, "`text` is null"},
        {{tamis_int(1), tamis_sized(TAMIS_STRING, "", SIZE_MAX)}, 2, TAMIS_MISUSE, "longer than"},
        {{{.kind = 99}}, 1, TAMIS_MISUSE, "unknown kind 99"},
        {{tamis_decimal(1, 256)}, 1, TAMIS_MISUSE, "scale"},
        {{tamis_int(INT64_MAX)}, 1, TAMIS_MISFIT, "`n` (i32) cannot hold"},
        {{tamis_int(1)}, 3, TAMIS_MISFIT, "too many"},
        {{tamis_absent(), tamis_string("stale")}, 2, TAMIS_MISFIT, "needs a value"},
    };
    for (size_t nth = 0; nth < sizeof cases / sizeof *cases; nth++) {
        FAILS(tamis_publish(client, events, cases[nth].values, cases[nth].count), cases[nth].status, cases[nth].words);
    }
    tamis_value values[3] = {tamis_int(7)};
    FAILS(tamis_publish(client, events, NULL, 1), TAMIS_MISUSE, "`values` is null");
    HOLDS(tamis_publish(other, events, values, 1) == TAMIS_MISUSE);
    OK(tamis_publish(client, events, values, 1));
    OK(tamis_announce_gap(client, events, 4));
    tamis_close(client);
    tamis_publication_free(events);

    tamis_message *message;
    tamis_notice gap;
    OK(tamis_recv(other, -1, &message));
    OK(tamis_message_values(message, 0, values, 3));
    HOLDS(values[0].as.i64 == 7 && values[1].kind == TAMIS_ABSENT && values[2].kind == TAMIS_ABSENT);
    OK(tamis_flush(other));
    FAILS(tamis_message_values(message, 0, values, 1), TAMIS_MISUSE, "has been called since");
    OK(tamis_recv(other, -1, &message));
    OK(tamis_message_notice(message, &gap));
    HOLDS(tamis_kind_of(message) == TAMIS_GAP && !strcmp(gap.reason, "source") && gap.count == 4);
    tamis_close(other);
}

static void lists_warnings_and_descriptions_work(void) {
    tamis_client *client = open_with("name", "lists");
    tamis_params *params = tamis_params_new();
    tamis_schema *schema;
    tamis_message *message;
    uint64_t listed, all, ids[1];
    size_t count;
    bool is_waiting;
    const char *warnings;
    OK(tamis_describe(client, "lists", &schema));
    HOLDS(schema == NULL);
    OK(tamis_params_set_list(params, "wanted", (tamis_value[]){tamis_int(2), tamis_int(3)}, 2));
    OK(tamis_params_set(params, "unused", tamis_absent()));
    FAILS(tamis_params_set(params, "raw", tamis_bytes("", 0)), TAMIS_MISUSE, "cannot be parameters");
    OK(tamis_params_allow_late_fields(params));
    OK(tamis_subscribe(client, "lists", "n IN :wanted AND later IS NULL", params, &listed));
    OK(tamis_is_waiting(client, listed, &is_waiting));
    OK(tamis_warnings(client, listed, &warnings));
    HOLDS(is_waiting && strstr(warnings, "unused"));

    tamis_publication *events = advertise(client, "lists");
    OK(tamis_subscribe(client, "lists", "", NULL, &all));
    OK(tamis_describe(client, "lists", &schema));
    tamis_field field;
    OK(tamis_schema_field(schema, 0, &field));
    HOLDS(field.kind == TAMIS_INT && field.bits == 32 && !field.is_optional && tamis_schema_count(schema) == 2);
    OK(tamis_declare(client, schema));
    OK(tamis_recv(client, -1, &message));
    HOLDS(tamis_kind_of(message) == TAMIS_ACTIVE);
    for (int64_t n = 1; n <= 2; n++) {
        send_one(client, events, n);
        OK(tamis_recv(client, -1, &message));
        OK(tamis_message_matched(message, ids, 1, &count));
        HOLDS(count == (size_t)n && ids[0] == (n == 1 ? all : listed));
    }
    tamis_schema_free(schema), tamis_params_free(params), tamis_publication_free(events), tamis_close(client);
}

// Waits on the descriptor first, so it fails if that is silent while there is work.
static void drain_until(tamis_client *client, struct pollfd *watched, int64_t wanted) {
    for (bool has_come = false; !has_come;) {
        HOLDS(poll(watched, 1, 60000) == 1);
        tamis_message *message;
        do {
            tamis_value n;
            OK(tamis_recv(client, 0, &message));
            has_come |= tamis_message_field(message, "n", &n) == TAMIS_OK && n.as.i64 == wanted;
        } while (tamis_kind_of(message) != TAMIS_NOTHING);
    }
}

static void the_descriptor_tells_of_all_work_and_then_rests(void) {
    tamis_client *publisher = open_with("name", "sender"), *client = open_with("name", "loop");
    tamis_publication *theirs = advertise(publisher, "loop"), *own = advertise(client, "loop");
    struct pollfd watched = {.events = POLLIN};
    OK(tamis_subscribe(client, "loop", "", NULL, NULL));
    OK(tamis_fd(client, &watched.fd));
    for (int64_t n = 0; n < 60; n += 3) {
        send_one(publisher, theirs, n);
        OK(tamis_sync(publisher));
        drain_until(client, &watched, n);
        // This one is read from the socket by a call that does not give it out.
        send_one(publisher, theirs, n + 1);
        OK(tamis_sync(publisher));
        OK(tamis_sync(client));
        drain_until(client, &watched, n + 1);
        // And this one is never flushed.
        send_one(client, own, n + 2);
        drain_until(client, &watched, n + 2);
    }
    for (int turns = 0; poll(&watched, 1, 0) == 1; turns++) {
        tamis_message *message;
        OK(tamis_recv(client, 0, &message));
        HOLDS(turns < 100);
    }
    tamis_publication_free(theirs), tamis_publication_free(own), tamis_close(publisher), tamis_close(client);
}

static void events_cost_no_allocation(bool has_positions) {
    enum { BATCH = 100, ROUNDS = 100 };
    // A block from shared memory that overtakes its positions, which come by TCP, is copied while it waits for them.
    size_t allowed = has_positions && !strcmp(transport, "shm") ? BATCH / 20 : 0, before = allocations;
    tamis_client *publisher = open_with("name", "counted");
    tamis_client *client = open_with("positions", has_positions ? "true" : "false");
    HOLDS(allocations > before);
    tamis_publication *events = advertise(publisher, "counted");
    OK(tamis_subscribe(client, "counted", "n >= 0", NULL, NULL));
    // Buffers grow now and then, so it is the usual round that must have none.
    int clean_rounds = 0;
    for (int round = 0; round < ROUNDS; round++) {
        before = allocations;
        for (int n = 0; n < BATCH; n++) send_one(publisher, events, n);
        OK(tamis_flush(publisher));
        for (int n = 0; n < BATCH;) {
            tamis_message *message;
            tamis_value number, text;
            tamis_position position;
            size_t count;
            OK(tamis_recv(client, -1, &message));
            if (tamis_kind_of(message) == TAMIS_LEVEL) continue;
            OK(tamis_message_values(message, 0, &number, 1));
            OK(tamis_message_field(message, "text", &text));
            OK(tamis_message_matched(message, NULL, 0, &count));
            HOLDS(has_positions == (tamis_message_position(message, &position) && position.stream.size > 0));
            HOLDS(number.as.i64 == n++ && text.as.text.size == strlen("Søren") && count == 1);
        }
        clean_rounds += allocations - before <= allowed;
    }
    printf("%d of %d batches had at most %zu allocations\n", clean_rounds, ROUNDS, allowed);
    HOLDS(clean_rounds > ROUNDS / 2);
    tamis_publication_free(events), tamis_close(publisher), tamis_close(client);
}

int main(int argc, char **argv) {
    HOLDS(argc == 3);
    router = argv[1], transport = argv[2];
    HOLDS(__sanitizer_install_malloc_and_free_hooks(count_malloc, ignore_free));
    struct sigaction before[32] = {0}, after;
    for (int number = 1; number < 32; number++) sigaction(number, NULL, &before[number]);

    null_and_bad_text_are_refused();
    bad_values_are_refused_and_leave_nothing_behind();
    lists_warnings_and_descriptions_work();
    the_descriptor_tells_of_all_work_and_then_rests();
    events_cost_no_allocation(false);
    events_cost_no_allocation(true);

    for (int number = 1; number < 32; number++) {
        HOLDS(sigaction(number, NULL, &after) == 0 && after.sa_handler == before[number].sa_handler);
    }
    return 0;
}
