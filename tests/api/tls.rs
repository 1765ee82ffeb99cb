//! TLS for clients, links and the API.

use std::io::Read;
use std::net::TcpStream;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use tamis_client::{Client, Error, Params};
use tamis_kit::process::PATIENCE;

use crate::rig::{Home, Rig, assert_has, next_symbol, publish};

const SECURE: &[&str] = &["--schema", "quote.toml", "--tls-cert", "cert.pem", "--tls-key", "key.pem"];

/// Writes a new authority to the file of this name, and a certificate from it for loopback.
fn certify(home: &Home, authority_file: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, authority_file);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    home.write(authority_file, &authority.pem());
    home.write("cert.pem", &certificate.pem());
    home.write("key.pem", &key.serialize_pem());
}

/// A router whose certificate is from `ca.pem`, and not from `other.pem`.
fn secure(args: &[&str]) -> Rig {
    let home = Home::new();
    certify(&home, "other.pem");
    certify(&home, "ca.pem");
    home.start(&[SECURE, args].concat())
}

fn trusting(rig: &Rig, authority: &str) -> Result<Client, Error> {
    rig.connect(|options| options.tls_ca = Some(rig.home.path(authority)))
}

fn api_trusts(rig: &Rig, authority: &str) -> bool {
    rig.ctl(&["stats", "--tls-ca", authority]).status.success()
}

#[test]
fn clients_and_the_api_speak_only_tls() {
    let rig = secure(&[]);
    let mut subscriber = trusting(&rig, "ca.pem").unwrap();
    subscriber.subscribe("quote", "", Params::new()).unwrap();
    publish(&mut trusting(&rig, "ca.pem").unwrap(), "quote", &["IBM"]).unwrap();
    rig.home.write("event.json", r#"{"symbol": "AAPL", "price": 1}"#);
    assert!(rig.ctl(&["publish", "quote", "event.json", "--tls-ca", "ca.pem"]).status.success());
    assert_eq!([next_symbol(&mut subscriber), next_symbol(&mut subscriber)], ["IBM", "AAPL"]);

    assert!(matches!(trusting(&rig, "other.pem"), Err(Error::Tls(_))));
    assert!(rig.connect(|_| {}).is_err());
    assert!(!api_trusts(&rig, "other.pem") && !rig.ctl(&["stats"]).status.success());
}

#[test]
fn a_link_speaks_tls_to_a_peer_that_it_trusts() {
    let hub = secure(&[]);
    let dialling = |authority| {
        Rig::start(&["--peer", &hub.router.address, "--tls-ca", hub.home.path(authority).to_str().unwrap()])
    };
    assert_has(dialling("other.pem").await_link_problem(), "certificate");
    let spoke = dialling("ca.pem");
    spoke.await_link("forwarding");
    let (mut subscriber, _) = spoke.subscriber("far", "", Params::new());
    publish(&mut trusting(&hub, "ca.pem").unwrap(), "quote", &["IBM"]).unwrap();
    assert_eq!(next_symbol(&mut subscriber), "IBM");
}

#[test]
fn sighup_replaces_the_certificate_and_keeps_connections() {
    let rig = secure(&[]);
    let mut old = trusting(&rig, "ca.pem").unwrap();
    rig.home.write("key.pem", &KeyPair::generate().unwrap().serialize_pem());
    rig.router.signal(Signal::HUP);
    rig.await_log("the old certificates stay in force");
    assert!(trusting(&rig, "ca.pem").is_ok() && api_trusts(&rig, "ca.pem"));

    certify(&rig.home, "new.pem");
    rig.router.signal(Signal::HUP);
    rig.await_log("reloaded the certificates");
    assert!(trusting(&rig, "new.pem").is_ok() && api_trusts(&rig, "new.pem"));
    assert!(trusting(&rig, "ca.pem").is_err() && !api_trusts(&rig, "ca.pem"));
    old.sync().unwrap();
}

#[test]
fn the_expiry_metric_is_that_of_the_certificate_in_force() {
    let certify_until = |home: &Home, year| {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = KeyPair::generate().unwrap();
        home.write("cert.pem", &params.self_signed(&key).unwrap().pem());
        home.write("trusted.pem", &params.self_signed(&key).unwrap().pem());
        home.write("key.pem", &key.serialize_pem());
    };
    let expiry = |rig: &Rig, flags: &[&str]| {
        let output = rig.ctl(&[&["metrics"], flags].concat());
        assert!(output.status.success(), "{output:?}");
        let metrics = String::from_utf8(output.stdout).unwrap();
        let mut lines = metrics.lines();
        lines.find_map(|line| {
            line.strip_prefix("tamis_certificate_expiry_timestamp_seconds ")?.parse::<i64>().ok()
        })
    };
    assert_eq!(expiry(&Rig::start(&[]), &[]), None);

    let (home, secure) = (Home::new(), ["--tls-ca", "trusted.pem"]);
    certify_until(&home, 2100);
    let rig = home.start(SECURE);
    assert_eq!(expiry(&rig, &secure), Some(4_102_444_800));

    certify(&rig.home, "unused.pem");
    rig.home.write("key.pem", "no key");
    rig.router.signal(Signal::HUP);
    rig.await_log("the old certificates stay in force");
    assert_eq!(expiry(&rig, &secure), Some(4_102_444_800));

    certify_until(&rig.home, 2200);
    rig.router.signal(Signal::HUP);
    rig.await_log("reloaded the certificates");
    assert_eq!(expiry(&rig, &secure), Some(7_258_118_400));
}

#[test]
fn a_handshake_that_never_comes_is_cut_off() {
    let hasty = ["--set", "timeout.handshake_ms=50"];
    for rig in [secure(&hasty), Rig::start(&hasty)] {
        let mut silent = TcpStream::connect(&rig.router.address).unwrap();
        silent.set_read_timeout(Some(PATIENCE)).unwrap();
        silent.read_to_end(&mut vec![]).unwrap();
        rig.await_log("handshake");
    }
}

#[test]
fn unusable_certificates_stop_the_start() {
    let home = Home::new();
    certify(&home, "ca.pem");
    assert_has(home.refusal(&["--tls-cert", "cert.pem"]), "both --tls-cert and --tls-key");
    assert_has(
        home.refusal(&["--tls-cert", "ca.pem", "--tls-key", "key.pem"]),
        "cannot use key.pem with ca.pem",
    );
    assert_has(home.refusal(&["--tls-cert", "cert.pem", "--tls-key", "cert.pem"]), "no unencrypted key");
    assert_has(home.refusal(&["--tls-ca", "quote.toml"]), "no certificate");
}
