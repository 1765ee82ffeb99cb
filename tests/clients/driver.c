// The C client's driver for the scenarios. README.md has its commands.
// It waits for messages on tamis_fd, as a program with a loop of its own does.

#define _DEFAULT_SOURCE
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <tamis.h>

enum { MOST = 64 };

#define TRY(call)                                                                                            \
    do {                                                                                                     \
        tamis_status tried = (call);                                                                         \
        if (tried != TAMIS_OK) return tried;                                                                 \
    } while (0)

struct type {
    tamis_schema *schema;
    tamis_publication *publication;
};

static tamis_client *client;
static struct pollfd watched = {.events = POLLIN};
static struct type types[MOST];
static size_t type_count;

static _Noreturn void give_up(const char *what, const char *word) {
    fprintf(stderr, "driver: there is no %s `%s`\n", what, word);
    exit(2);
}

static bool is(const char *word, const char *wanted) { return strcmp(word, wanted) == 0; }

// Cuts NAME=VALUE in two, and gives the value.
static char *cut(char *word) {
    char *sign = strchr(word, '=');
    if (!sign) give_up("value in", word);
    *sign = 0;
    return sign + 1;
}

static tamis_status open_client(char **words, tamis_options *options) {
    for (char **word = words + 1; *word; word++) {
        char *value = cut(*word), seconds[32];
        snprintf(seconds, sizeof seconds, "%.20ss", value);
        TRY(tamis_options_set(options, *word, is(*word, "reconnect") ? seconds : value));
    }
    TRY(tamis_connect(words[0], options, &client));
    return tamis_fd(client, &watched.fd);
}

static tamis_status advertise(char **words) {
    if (type_count == MOST) give_up("room for", words[0]);
    struct type *type = &types[type_count++];
    TRY(tamis_schema_new(words[0], &type->schema));
    for (char **word = words + 2; *word; word++) {
        char *kind = cut(*word), *mark = strchr(kind, '?');
        if (mark) *mark = 0;
        TRY(tamis_schema_add(type->schema, *word, kind, mark != NULL));
    }
    const char *key = words[1];
    TRY(tamis_schema_set_key(type->schema, &key, *key ? 1 : 0, 0));
    return tamis_advertise(client, type->schema, &type->publication);
}

static struct type *find_type(const char *wanted) {
    for (struct type *type = types; type < types + type_count; type++) {
        tamis_text name = tamis_schema_name(type->schema);
        if (type->publication && name.size == strlen(wanted) && !memcmp(name.data, wanted, name.size)) return type;
    }
    give_up("type", wanted);
}

// It may write over the text.
static tamis_value parse(tamis_field field, char *text) {
    switch (field.kind) {
    case TAMIS_BOOL: return tamis_bool(is(text, "true"));
    case TAMIS_INT: return tamis_int(strtoll(text, NULL, 10));
    case TAMIS_UINT: return tamis_uint(strtoull(text, NULL, 10));
    case TAMIS_FLOAT: return tamis_float(strtod(text, NULL));
    case TAMIS_TIMESTAMP: return tamis_timestamp(strtoll(text, NULL, 10));
    case TAMIS_JSON: return tamis_json(text);
    case TAMIS_DECIMAL: {
        char *point = strchr(text, '.');
        if (point) memmove(point, point + 1, strlen(point));
        return tamis_decimal(strtoll(text, NULL, 10), field.scale);
    }
    case TAMIS_BYTES: {
        size_t size = strlen(text) / 2;
        for (size_t at = 0; at < size; at++) {
            char digits[] = {text[2 * at], text[2 * at + 1], 0};
            text[at] = (char)strtoul(digits, NULL, 16);
        }
        return tamis_bytes(text, size);
    }
    default: return tamis_string(text);
    }
}

static tamis_status publish(char **words, bool deletes) {
    struct type *type = find_type(words[0]);
    tamis_value values[MOST] = {0};
    for (char **word = words + 1; *word; word++) {
        char *text = cut(*word);
        int32_t index = tamis_schema_find(type->schema, *word);
        tamis_field field;
        TRY(tamis_schema_field(type->schema, index, &field));
        values[index] = parse(field, text);
    }
    return (deletes ? tamis_delete : tamis_publish)(client, type->publication, values, tamis_schema_count(type->schema));
}

static void print_value(tamis_value value) {
    switch (value.kind) {
    case TAMIS_BOOL: printf("%s", value.as.boolean ? "true" : "false"); break;
    case TAMIS_INT:
    case TAMIS_TIMESTAMP: printf("%" PRId64, value.as.i64); break;
    case TAMIS_UINT: printf("%" PRIu64, value.as.u64); break;
    case TAMIS_FLOAT: printf("%.17g", value.as.f64); break;
    case TAMIS_DECIMAL: {
        uint64_t one = 1, magnitude = value.as.i64 < 0 ? -(uint64_t)value.as.i64 : (uint64_t)value.as.i64;
        for (uint32_t digit = 0; digit < value.scale; digit++) one *= 10;
        printf("%s%" PRIu64, value.as.i64 < 0 ? "-" : "", magnitude / one);
        if (value.scale) printf(".%0*" PRIu64, (int)value.scale, magnitude % one);
        break;
    }
    case TAMIS_BYTES:
        for (size_t at = 0; at < value.as.text.size; at++) printf("%02x", (unsigned char)value.as.text.data[at]);
        break;
    default: fwrite(value.as.text.data, 1, value.as.text.size, stdout);
    }
}

static tamis_status print_event(const char *what, tamis_message *message) {
    const tamis_schema *schema = tamis_message_schema(message);
    tamis_text name = tamis_schema_name(schema);
    printf("%s\t%.*s", what, (int)name.size, name.data);
    for (size_t index = 0; index < tamis_schema_count(schema); index++) {
        tamis_field field;
        tamis_value value;
        TRY(tamis_schema_field(schema, index, &field));
        TRY(tamis_message_values(message, index, &value, 1));
        if (value.kind == TAMIS_ABSENT) continue;
        printf("\t%.*s=", (int)field.name.size, field.name.data);
        print_value(value);
    }
    tamis_position position;
    if (tamis_message_position(message, &position)) {
        printf("\t_number=%" PRIu64, position.number);
        if (position.source.size) printf("\t_source=%.*s", (int)position.source.size, position.source.data);
    }
    return TAMIS_OK;
}

static tamis_status receive(void) {
    for (;;) {
        tamis_message *message;
        tamis_notice notice;
        TRY(tamis_recv(client, 0, &message));
        TRY(tamis_message_notice(message, &notice));
        switch (tamis_kind_of(message)) {
        case TAMIS_NOTHING: poll(&watched, 1, -1); continue;
        case TAMIS_EVENT: return print_event("event", message);
        case TAMIS_LEFT: return print_event("left", message);
        case TAMIS_GAP:
            if (notice.has_count) printf("gap\t%s\t%" PRIu64, notice.reason, notice.count);
            else printf("gap\t%s\t?", notice.reason);
            break;
        case TAMIS_ENDED: printf("ended\t%s", notice.reason); break;
        case TAMIS_CURRENT: printf("current"); break;
        case TAMIS_END: printf("end"); break;
        default: continue;
        }
        return TAMIS_OK;
    }
}

static tamis_status read_params(char **words, tamis_params *params) {
    for (char **word = words; *word; word++) {
        tamis_value value = tamis_int(strtoll(cut(*word), NULL, 10));
        TRY(tamis_params_set(params, *word, value));
    }
    return TAMIS_OK;
}

// Prints the answer, unless it fails. The words end in null.
static tamis_status run(const char *command, char **words, tamis_options *options, tamis_params *params) {
    uint64_t number = words[0] ? strtoull(words[0], NULL, 10) : 0;
    if (is(command, "recv")) return receive();
    if (is(command, "sync")) {
        TRY(tamis_sync(client));
        TRY(tamis_repeats(client, &number));
        printf("ok\t%" PRIu64, number);
        return TAMIS_OK;
    }
    if (is(command, "subscribe")) {
        TRY(read_params(words + 2, params));
        TRY(tamis_subscribe(client, words[0], words[1], params, &number));
        printf("ok\t%" PRIu64, number);
        return TAMIS_OK;
    }
    if (is(command, "cursor")) {
        const char *cursor;
        TRY(tamis_cursor(client, &cursor));
        printf("%s\t%s", cursor ? "ok" : "error\tnone", cursor ? cursor : "it has none");
        return TAMIS_OK;
    }
    if (is(command, "connect")) TRY(open_client(words, options));
    else if (is(command, "advertise")) TRY(advertise(words));
    else if (is(command, "publish")) TRY(publish(words, false));
    else if (is(command, "delete")) TRY(publish(words, true));
    else if (is(command, "number")) TRY(tamis_set_number(client, number));
    else if (is(command, "subscribe_all")) TRY(tamis_subscribe_all(client, words[0], words[1], NULL));
    else if (is(command, "unsubscribe")) TRY(tamis_unsubscribe(client, number));
    else if (is(command, "update")) {
        TRY(read_params(words + 2, params));
        TRY(tamis_update(client, number, words[1], params));
    } else give_up("command", command);
    printf("ok");
    return TAMIS_OK;
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        line[strcspn(line, "\n")] = 0;
        char *words[MOST + 1] = {0}, *rest = line;
        for (size_t count = 0; rest && count < MOST; count++) words[count] = strsep(&rest, "\t");
        tamis_options *options = tamis_options_new();
        tamis_params *params = tamis_params_new();
        if (run(words[0], words + 1, options, params) != TAMIS_OK) {
            printf("error\t%s\t", tamis_error_code() ? tamis_error_code() : "none");
            for (const char *at = tamis_error_message(); *at; at++) putchar(*at == '\n' ? ' ' : *at);
        }
        putchar('\n');
        fflush(stdout);
        tamis_params_free(params);
        tamis_options_free(options);
    }
    for (size_t nth = 0; nth < type_count; nth++) {
        tamis_publication_free(types[nth].publication);
        tamis_schema_free(types[nth].schema);
    }
    tamis_close(client);
    free(line);
    return 0;
}
