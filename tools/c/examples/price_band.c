// A band that follows a price, in a poll loop: price_band [ADDRESS [tcp|shm]]

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <tamis.h>

static void check(tamis_status status) {
    if (status != TAMIS_OK) {
        fprintf(stderr, "price_band: %s\n", tamis_error_message());
        exit(1);
    }
}

// A price that climbs from 100.00 in steps of 0.40.
static void publish_quotes(tamis_client *client) {
    tamis_schema *schema;
    tamis_publication *quotes;
    check(tamis_schema_new("band_quote", &schema));
    check(tamis_schema_add(schema, "price", "decimal(2)", false));
    check(tamis_advertise(client, schema, &quotes));
    for (int64_t cents = 10000; cents <= 10400; cents += 40) {
        tamis_value price = tamis_decimal(cents, 2);
        check(tamis_publish(client, quotes, &price, 1));
    }
    check(tamis_sync(client));
    tamis_publication_free(quotes);
    tamis_schema_free(schema);
}

static void centre(tamis_params *band, int64_t cents) {
    check(tamis_params_set(band, "low", tamis_decimal(cents - 100, 2)));
    check(tamis_params_set(band, "high", tamis_decimal(cents + 100, 2)));
}

int main(int argc, char **argv) {
    const char *router = argc > 1 ? argv[1] : "127.0.0.1:7420";
    tamis_options *options = tamis_options_new();
    check(tamis_options_set(options, "transport", argc > 2 ? argv[2] : "tcp"));
    tamis_client *watcher, *publisher;
    check(tamis_connect(router, options, &watcher));
    check(tamis_connect(router, options, &publisher));
    tamis_options_free(options);

    int64_t cents = 10000;
    uint64_t subscription;
    tamis_params *band = tamis_params_new();
    centre(band, cents);
    check(tamis_subscribe(watcher, "band_quote", "price NOT BETWEEN :low AND :high", band, &subscription));
    publish_quotes(publisher);

    struct pollfd watched = {.events = POLLIN};
    check(tamis_fd(watcher, &watched.fd));
    while (cents < 10300) {
        tamis_message *message;
        check(tamis_recv(watcher, 0, &message));
        if (tamis_kind_of(message) == TAMIS_NOTHING) {
            poll(&watched, 1, -1);
        } else if (tamis_kind_of(message) == TAMIS_EVENT) {
            tamis_value price;
            check(tamis_message_field(message, "price", &price));
            cents = price.as.i64;
            printf("moved to %" PRId64 ".%02" PRId64 "\n", cents / 100, cents % 100);
            // Quotes that are already on their way, but inside the new band, are not seen.
            centre(band, cents);
            check(tamis_update_params(watcher, subscription, band));
        }
    }
    tamis_params_free(band);
    tamis_close(publisher);
    tamis_close(watcher);
    return 0;
}
