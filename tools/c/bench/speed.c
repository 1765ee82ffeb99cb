// The C side of bench/run, which does what speed.rs does: speed ADDRESS tcp|shm EVENTS CROSSINGS

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <tamis.h>
#include <time.h>

static tamis_client *publisher, *subscriber;
static tamis_publication *quotes;
static int64_t events;

static void check(tamis_status status) {
    if (status != TAMIS_OK) {
        fprintf(stderr, "speed: %s\n", tamis_error_message());
        exit(1);
    }
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void publish(int64_t number) {
    tamis_value values[] = {tamis_int(number), tamis_string("IBM"), tamis_decimal(number, 4), tamis_float(0.5)};
    check(tamis_publish(publisher, quotes, values, 4));
}

static void expect(int64_t number) {
    tamis_message *message;
    tamis_value values[4];
    check(tamis_recv(subscriber, -1, &message));
    check(tamis_message_values(message, 0, values, 4));
    if (values[0].as.i64 != number || values[1].as.text.size != 3 || memcmp(values[1].as.text.data, "IBM", 3) ||
        values[2].as.i64 != number || values[3].as.f64 != 0.5) {
        fprintf(stderr, "speed: event %lld is wrong\n", (long long)number);
        exit(1);
    }
}

static void *send_all(void *unused) {
    for (int64_t number = 0; number < events; number++) publish(number);
    check(tamis_sync(publisher));
    return unused;
}

static int ascending(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    events = atoll(argv[3]);
    int64_t crossings = atoll(argv[4]), *times = calloc(crossings, sizeof *times);
    tamis_options *options = tamis_options_new();
    tamis_schema *schema;
    check(tamis_options_set(options, "transport", argv[2]));
    check(tamis_connect(argv[1], options, &publisher));
    check(tamis_schema_new("speed", &schema));
    check(tamis_schema_add(schema, "number", "i64", false));
    check(tamis_schema_add(schema, "symbol", "string", false));
    check(tamis_schema_add(schema, "price", "decimal(4)", false));
    check(tamis_schema_add(schema, "share", "f64", false));
    check(tamis_advertise(publisher, schema, &quotes));
    check(tamis_options_set(options, "on_slow", "block"));
    check(tamis_connect(argv[1], options, &subscriber));
    check(tamis_subscribe(subscriber, "speed", "", NULL, NULL));

    pthread_t sender;
    int64_t start = now_ns();
    if (!times || pthread_create(&sender, NULL, send_all, NULL)) return 1;
    for (int64_t number = 0; number < events; number++) expect(number);
    double rate = events * 1e9 / (now_ns() - start);
    pthread_join(sender, NULL);

    for (int64_t number = 0; number < crossings; number++) {
        start = now_ns();
        publish(number);
        check(tamis_flush(publisher));
        expect(number);
        times[number] = now_ns() - start;
    }
    qsort(times, crossings, sizeof *times, ascending);
    printf("%.0f %lld\n", rate, (long long)times[crossings / 2]);

    free(times);
    tamis_close(subscriber);
    tamis_close(publisher);
    tamis_publication_free(quotes);
    tamis_schema_free(schema);
    tamis_options_free(options);
    return 0;
}
