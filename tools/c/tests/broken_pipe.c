// Publishes over TLS to a router that it kills, with SIGPIPE at its default: broken_pipe ADDRESS CA_FILE ROUTER_PID

#define _DEFAULT_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <tamis.h>

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_DFL);
    tamis_options *options = tamis_options_new();
    tamis_client *client;
    tamis_schema *schema;
    tamis_publication *events;
    if (argc != 4 || tamis_options_set(options, "tls_ca", argv[2]) || tamis_connect(argv[1], options, &client) ||
        tamis_schema_new("empty", &schema) || tamis_advertise(client, schema, &events)) {
        fprintf(stderr, "broken_pipe: %s\n", tamis_error_message());
        return 1;
    }
    kill(atoi(argv[3]), SIGKILL);
    // The first failure may be a reset. It is the writes after it that raise the signal.
    for (int failures = 0; failures < 3;) {
        failures += tamis_publish(client, events, NULL, 0) == TAMIS_BROKEN || tamis_flush(client) == TAMIS_BROKEN;
    }
    tamis_publication_free(events), tamis_schema_free(schema), tamis_close(client), tamis_options_free(options);
    return 0;
}
