//! TLS for clients, links and the API.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tamis_client::{Client, Code, Error, Options, Params, Transport};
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
    assert_has(rig.connect(|_| {}).err().unwrap().to_string(), "--tls-ca");
    let to_plain = Rig::start(&[]).connect(|options| options.tls_ca = Some(rig.home.path("ca.pem")));
    assert_has(to_plain.err().unwrap().to_string(), "does not answer in TLS");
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

/// Writes what `openssl req -x509` does: a self-signed certificate that calls itself an authority.
fn self_sign(home: &Home, hosts: &[&str], (from, until): (i32, i32)) {
    let mut params =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|&host| host.to_owned()))).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (params.not_before, params.not_after) =
        (rcgen::date_time_ymd(from, 1, 1), rcgen::date_time_ymd(until, 1, 1));
    let key = KeyPair::generate().unwrap();
    home.write("cert.pem", &params.self_signed(&key).unwrap().pem());
    params.serial_number = Some(7.into());
    home.write("twin.pem", &params.self_signed(&key).unwrap().pem());
    home.write("key.pem", &key.serialize_pem());
}

const VALID: (i32, i32) = (2000, 2200);

#[test]
fn a_self_signed_certificate_is_accepted_by_all_who_trust_that_very_one() {
    for (hosts, trusted, problem) in [
        (&["127.0.0.1"][..], "cert.pem", None),
        (&[], "cert.pem", None),
        (&["elsewhere.example"], "cert.pem", Some("not valid for name")),
        (&["127.0.0.2"], "cert.pem", Some("not valid for name")),
        (&["127.0.0.1"], "twin.pem", Some("UnknownIssuer")),
        (&[], "twin.pem", Some("UnknownIssuer")),
    ] {
        let home = Home::new();
        self_sign(&home, hosts, VALID);
        let hub = home.start(SECURE);
        let path = hub.home.path(trusted);
        let spoke = Rig::start(&["--peer", &hub.router.address, "--tls-ca", path.to_str().unwrap()]);
        assert_eq!(api_trusts(&hub, trusted), problem.is_none(), "{hosts:?} {trusted}");
        if let Some(problem) = problem {
            assert_has(trusting(&hub, trusted).err().unwrap().to_string(), problem);
            assert_has(spoke.await_link_problem(), problem);
        } else {
            trusting(&hub, trusted).unwrap().sync().unwrap();
            spoke.await_link("forwarding");
        }
    }
}

#[test]
fn a_trusted_certificate_is_still_held_to_its_dates() {
    for (years, problem) in [((2000, 2001), "expired"), ((2199, 2200), "not valid yet")] {
        let home = Home::new();
        self_sign(&home, &[], years);
        // A router would not start with it.
        let chain = vec![CertificateDer::from_pem_file(home.path("cert.pem")).unwrap()];
        let config = rustls::ServerConfig::builder_with_provider(tamis_trust::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(home.path("key.pem")).unwrap());
        let mut connection = rustls::ServerConnection::new(config.unwrap().into()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = std::thread::spawn(move || connection.complete_io(&mut listener.accept().unwrap().0));
        let mut options = Options::default();
        options.tls_ca = Some(home.path("cert.pem"));
        assert_has(Client::connect_with(&address, &options).err().unwrap().to_string(), problem);
        assert!(server.join().unwrap().is_err());
    }
}

#[test]
fn a_certificate_out_of_its_dates_fails_the_check_the_start_and_a_reload() {
    let rig = secure(&[]);
    for (years, problem) in [((2000, 2001), "cert.pem expired on"), ((2199, 2200), "is not valid before")] {
        self_sign(&rig.home, &["127.0.0.1"], years);
        assert_has(rig.home.refusal(&[SECURE, &["--check"]].concat()), problem);
        assert_has(rig.home.refusal(SECURE), problem);
        let log = rig.reload();
        assert_has(&log, "the old certificates stay in force");
        assert_has(&log, problem);
        assert!(trusting(&rig, "ca.pem").is_ok() && api_trusts(&rig, "ca.pem"));
    }
}

#[test]
fn a_local_feed_and_the_api_can_be_plain_while_links_are_not() {
    const TOKEN: &str = "feed-0123456789abcdef";
    let home = Home::new().with("token", TOKEN).with(
        "tokens.toml",
        "[[token]]\nname = 'a'\nsecret_file = 'token'\npublish = ['*']\nsubscribe = ['*']\npeer = true\nread = true",
    );
    certify(&home, "ca.pem");
    let plain =
        ["--listen-plain", "127.0.0.1:0", "--api-plain", "--udp", "127.0.0.1:0", "--tokens", "tokens.toml"];
    let hub = home.start(&[SECURE, &plain].concat());
    let [authority, token] = ["ca.pem", "token"].map(|name| hub.home.path(name).display().to_string());
    let spoke =
        Rig::start(&["--peer", &hub.router.address, "--tls-ca", &authority, "--peer-token-file", &token]);
    spoke.await_link("forwarding");
    let (mut subscriber, _) = spoke.subscriber("far", "", Params::new());
    assert_has(hub.reload(), "reloaded the certificates");
    hub.with_token(TOKEN).get("/v1/stats").ok();

    let (address, mut options) = (hub.router.ready["listen_plain"].as_str().unwrap(), Options::default());
    assert_eq!(Client::connect_with(address, &options).err().unwrap().code(), Some(Code::Denied));
    options.token = Some(TOKEN.to_owned());
    assert!(Client::connect_with(&hub.router.address, &options).is_err());
    for transport in [Transport::Tcp, Transport::Udp] {
        options.transport = transport;
        publish(&mut Client::connect_with(address, &options).unwrap(), "quote", &["IBM"]).unwrap();
        assert_eq!(next_symbol(&mut subscriber), "IBM");
    }
}

#[test]
fn a_router_with_a_certificate_is_plain_beyond_loopback_only_if_told_so() {
    let home = Home::new().with("tokens.toml", "");
    certify(&home, "ca.pem");
    let check = [SECURE, &["--check", "--tokens", "tokens.toml"]].concat();
    for plain in [&["--listen-plain", "0.0.0.0:0"][..], &["--api", "0.0.0.0:0", "--api-plain"]] {
        assert_has(home.refusal(&[&check, plain].concat()), "without the router's TLS");
        let checked = home.command().arg("run").args(&check).args(plain).arg("--insecure").output().unwrap();
        assert!(checked.status.success());
        assert_has(String::from_utf8(checked.stderr).unwrap(), "in the clear");
    }
    for udp in [
        &["--udp", "127.0.0.1:0"][..],
        &["--udp", "0.0.0.0:0", "--listen-plain", "127.0.0.1:0", "--insecure"],
    ] {
        assert_has(home.refusal(&[&check, udp].concat()), "datagrams are not encrypted");
    }
}
