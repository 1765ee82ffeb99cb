// A live view of the ships north of a line: ships [ADDRESS [tcp|shm]]

#include <iostream>
#include <map>
#include <tamis.hpp>

using Ships = std::map<uint64_t, std::string>;

// Applies changes until the view has had all the values so far, and prints it.
static void catch_up(tamis::Client &viewer, Ships &ships) {
    for (auto message = viewer.recv(); message.kind() != TAMIS_CURRENT; message = viewer.recv()) {
        if (message.kind() == TAMIS_EVENT) {
            ships[message.field("mmsi").as.u64] = tamis::view(message.field("name"));
        } else if (message.kind() == TAMIS_LEFT) {
            ships.erase(message.field("mmsi").as.u64);
        }
    }
    std::cout << "in view:";
    for (const auto &[mmsi, name] : ships) std::cout << ' ' << name;
    std::cout << '\n';
}

int main(int argc, char **argv) try {
    std::string router = argc > 1 ? argv[1] : "127.0.0.1:7420", transport = argc > 2 ? argv[2] : "tcp";
    tamis::Client publisher(router, {{"transport", transport}});
    auto positions = publisher.advertise({"ship", {{"mmsi", "u32"}, {"name", "string"}, {"lat", "f64"}}, {"mmsi"}});
    publisher.publish(positions, {tamis_uint(1), tamis::string("Aurora"), tamis_float(29.7)});
    publisher.publish(positions, {tamis_uint(2), tamis::string("Borealis"), tamis_float(31.2)});
    publisher.sync();

    tamis::Client viewer(router, {{"transport", transport}, {"current", "true"}});
    Ships ships;
    auto view = viewer.subscribe("ship", "lat > :south", {{"south", tamis_float(29.5)}});
    catch_up(viewer, ships);
    viewer.update_params(view, {{"south", tamis_float(30)}});
    catch_up(viewer, ships);
} catch (const tamis::Error &error) {
    std::cerr << "ships: " << error.what() << '\n';
    return 1;
}
