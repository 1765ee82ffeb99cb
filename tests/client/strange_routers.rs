//! Routers that say what none of this release would.

use std::io::Write;
use std::net::TcpListener;

use tamis_client::{Client, Error, Field, FieldType, Schema};
use tamis_wire::frame::{PREAMBLE, TypeId};
use tamis_wire::message::Reply;

#[test]
fn a_type_that_is_redefined_under_its_id_is_an_error() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let router = std::thread::spawn(move || {
        let (mut stream, router) = (PREAMBLE.to_vec(), "strange".to_owned());
        Reply::Welcome { features: 0, router, connection: 1, max_event_bytes: 64, max_filter_bytes: 64 }
            .put_frame(&mut stream);
        for kind in [FieldType::I64, FieldType::String] {
            let schema = Schema::new("tick", vec![Field::required("n", kind)]).unwrap().into();
            Reply::Type { id: TypeId(0), schema }.put_frame(&mut stream);
        }
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(&stream).map(|()| socket).unwrap()
    });
    let outcome = Client::connect(&address).and_then(|mut it| it.recv_timeout(crate::PATIENCE).map(drop));
    assert!(
        matches!(&outcome, Err(Error::Protocol(cause)) if cause.contains("redefines type `tick`")),
        "{outcome:?}"
    );
    router.join().unwrap();
}
