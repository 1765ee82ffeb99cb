// Makes values. tamis.h includes this. A value borrows its text, and copies nothing.

#ifndef TAMIS_VALUES_H
#define TAMIS_VALUES_H

#include <string.h>

#include "tamis.h"

// A string, bytes or JSON of this size.
static inline tamis_value tamis_sized(tamis_kind kind, const void *data, size_t size) {
    tamis_value value;
    value.kind = kind;
    value.scale = 0;
    value.as.text.data = (const char *)data;
    value.as.text.size = size;
    return value;
}

static inline tamis_value tamis_absent(void) { return tamis_sized(TAMIS_ABSENT, NULL, 0); }

static inline tamis_value tamis_bytes(const void *data, size_t size) { return tamis_sized(TAMIS_BYTES, data, size); }

// Null is given a size, so that the call that takes the value refuses it.
static inline tamis_value tamis_string(const char *text) {
    return tamis_sized(TAMIS_STRING, text, text ? strlen(text) : 1);
}

static inline tamis_value tamis_json(const char *text) {
    return tamis_sized(TAMIS_JSON, text, text ? strlen(text) : 1);
}

static inline tamis_value tamis_bool(bool content) {
    tamis_value value = tamis_sized(TAMIS_BOOL, NULL, 0);
    value.as.boolean = content;
    return value;
}

static inline tamis_value tamis_int(int64_t content) {
    tamis_value value = tamis_sized(TAMIS_INT, NULL, 0);
    value.as.i64 = content;
    return value;
}

static inline tamis_value tamis_uint(uint64_t content) {
    tamis_value value = tamis_sized(TAMIS_UINT, NULL, 0);
    value.as.u64 = content;
    return value;
}

static inline tamis_value tamis_float(double content) {
    tamis_value value = tamis_sized(TAMIS_FLOAT, NULL, 0);
    value.as.f64 = content;
    return value;
}

// `tamis_decimal(12550, 2)` is 125.50.
static inline tamis_value tamis_decimal(int64_t units, uint32_t scale) {
    tamis_value value = tamis_sized(TAMIS_DECIMAL, NULL, 0);
    value.scale = scale;
    value.as.i64 = units;
    return value;
}

// Nanoseconds since 1970-01-01 UTC.
static inline tamis_value tamis_timestamp(int64_t nanos) {
    tamis_value value = tamis_sized(TAMIS_TIMESTAMP, NULL, 0);
    value.as.i64 = nanos;
    return value;
}

#endif
