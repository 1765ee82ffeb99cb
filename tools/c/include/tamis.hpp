// libtamis for C++17: handles that free themselves, and failures as exceptions. The rules of tamis.h hold.
// `get()` gives the C handle, for the calls that are not repeated here: `tamis::check(tamis_declare(client.get(), ...))`.

#ifndef TAMIS_HPP
#define TAMIS_HPP

#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tamis.h"

namespace tamis {

// A failed call.
class Error : public std::runtime_error {
  public:
    explicit Error(tamis_status failure)
        : std::runtime_error(tamis_error_message()), status(failure),
          code(tamis_error_code() ? tamis_error_code() : ""), number(tamis_error_number()) {}

    tamis_status status;
    // A refusal's code, such as "bad_filter", or empty.
    std::string code;
    uint64_t number;
};

inline void check(tamis_status status) {
    if (status != TAMIS_OK) throw Error(status);
}

inline std::string_view view(tamis_text text) { return {text.data, text.size}; }

// The text of a string, bytes or JSON value, in place.
inline std::string_view view(const tamis_value &value) {
    if (value.kind != TAMIS_STRING && value.kind != TAMIS_BYTES && value.kind != TAMIS_JSON) {
        throw std::invalid_argument("the value is not text");
    }
    return view(value.as.text);
}

// A string value, which borrows its text.
inline tamis_value string(std::string_view text) { return tamis_sized(TAMIS_STRING, text.data(), text.size()); }

namespace detail {

template <typename T, void (*Free)(T *)> class Handle {
  public:
    explicit Handle(T *owned = nullptr) : owned_(owned) {}
    T *get() const { return owned_.get(); }

  protected:
    void reset(T *owned) { owned_.reset(owned); }

  private:
    struct Deleter {
        void operator()(T *owned) const { Free(owned); }
    };
    std::unique_ptr<T, Deleter> owned_;
};

} // namespace detail

class Options : public detail::Handle<tamis_options, tamis_options_free> {
  public:
    Options() : Handle(tamis_options_new()) {}
    Options(std::initializer_list<std::pair<std::string, std::string>> options) : Options() {
        for (const auto &[name, value] : options) set(name, value);
    }
    void set(const std::string &name, const std::string &value) {
        check(tamis_options_set(get(), name.c_str(), value.c_str()));
    }
};

class Params : public detail::Handle<tamis_params, tamis_params_free> {
  public:
    Params() : Handle(tamis_params_new()) {}
    Params(std::initializer_list<std::pair<const char *, tamis_value>> params) : Params() {
        for (const auto &[name, value] : params) check(tamis_params_set(get(), name, value));
    }
};

struct Field {
    const char *name;
    const char *kind;
    bool is_optional = false;
};

class Schema : public detail::Handle<tamis_schema, tamis_schema_free> {
  public:
    Schema(const std::string &name, std::initializer_list<Field> fields,
           std::initializer_list<const char *> key = {}, uint64_t expire_ms = 0) {
        tamis_schema *schema;
        check(tamis_schema_new(name.c_str(), &schema));
        reset(schema);
        for (const Field &field : fields) check(tamis_schema_add(schema, field.name, field.kind, field.is_optional));
        check(tamis_schema_set_key(schema, key.begin(), key.size(), expire_ms));
    }
};

using Publication = detail::Handle<tamis_publication, tamis_publication_free>;

// It belongs to its client, and lasts until the next call on that. It is false if nothing has come.
class Message {
  public:
    explicit Message(tamis_message *message) : message_(message) {}
    tamis_message *get() const { return message_; }
    tamis_message_kind kind() const { return tamis_kind_of(message_); }
    explicit operator bool() const { return kind() != TAMIS_NOTHING; }
    std::string_view type_name() const { return view(tamis_schema_name(tamis_message_schema(message_))); }

    tamis_value field(const char *name) const {
        tamis_value value;
        check(tamis_message_field(message_, name, &value));
        return value;
    }
    std::optional<tamis_position> position() const {
        tamis_position found;
        return tamis_message_position(message_, &found) ? std::optional(found) : std::nullopt;
    }
    tamis_notice notice() const {
        tamis_notice found;
        check(tamis_message_notice(message_, &found));
        return found;
    }

  private:
    tamis_message *message_;
};

class Client : public detail::Handle<tamis_client, tamis_close> {
  public:
    explicit Client(const std::string &routers, const Options &options = {}) {
        tamis_client *client;
        check(tamis_connect(routers.c_str(), options.get(), &client));
        reset(client);
    }

    Publication advertise(const Schema &schema) {
        tamis_publication *publication;
        check(tamis_advertise(get(), schema.get(), &publication));
        return Publication(publication);
    }
    void publish(Publication &publication, std::initializer_list<tamis_value> values) {
        check(tamis_publish(get(), publication.get(), values.begin(), values.size()));
    }
    void delete_key(Publication &publication, std::initializer_list<tamis_value> values) {
        check(tamis_delete(get(), publication.get(), values.begin(), values.size()));
    }
    void flush() { check(tamis_flush(get())); }
    void sync() { check(tamis_sync(get())); }

    uint64_t subscribe(const std::string &type_name, const std::string &filter = "", const Params &params = {}) {
        uint64_t subscription;
        check(tamis_subscribe(get(), type_name.c_str(), filter.c_str(), params.get(), &subscription));
        return subscription;
    }
    void subscribe_all(const std::string &prefix, const std::string &filter = "", const Params &params = {}) {
        check(tamis_subscribe_all(get(), prefix.c_str(), filter.c_str(), params.get()));
    }
    void update(uint64_t subscription, const std::string &filter, const Params &params = {}) {
        check(tamis_update(get(), subscription, filter.c_str(), params.get()));
    }
    void update_params(uint64_t subscription, const Params &params) {
        check(tamis_update_params(get(), subscription, params.get()));
    }
    void unsubscribe(uint64_t subscription) { check(tamis_unsubscribe(get(), subscription)); }

    Message recv(int timeout_ms = -1) {
        tamis_message *message;
        check(tamis_recv(get(), timeout_ms, &message));
        return Message(message);
    }
    std::optional<std::string> cursor() {
        const char *text;
        check(tamis_cursor(get(), &text));
        return text ? std::optional<std::string>(text) : std::nullopt;
    }
    int fd() {
        int descriptor;
        check(tamis_fd(get(), &descriptor));
        return descriptor;
    }
};

} // namespace tamis

#endif
