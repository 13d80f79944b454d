//! Each way to sign in, and users who may not do everything.

use async_nats::ConnectOptions;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::{TO_FILE, app, connect_with, edit, run_until};
use crate::support::Sandbox;
use crate::support::nats::Nats;

/// Checks that the app is turned away, and that it reads with these keys of the connection.
fn needs_keys(nats: &Nats, sandbox: &Sandbox, keys: &str) {
    nats.publish_numbers(1..=3);
    sandbox.run().ends(1).says("cannot connect");
    connect_with(sandbox, nats, keys);
    run_until(sandbox, 3);
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, nats: Value) -> String {
    let claims = json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn by_an_nkey() {
    let user = KeyPair::new_user();
    let seed = user.seed().unwrap();
    let settings = format!("authorization {{ users = [{{nkey: {}}}] }}", user.public_key());
    let nats = Nats::with_settings(1, &settings, ConnectOptions::with_nkey(seed.clone()));
    let sandbox = app(&nats, TO_FILE);
    sandbox.write("user.nk", format!("{seed}\n"));
    needs_keys(&nats, &sandbox, "nkey: user.nk");
}

#[test]
fn by_a_credentials_file() {
    let [system, account] = [KeyPair::new_account(), KeyPair::new_account()];
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let limits = json!({"subs": -1, "conn": -1, "data": -1, "payload": -1, "wildcards": true,
        "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1});
    let settings = format!(
        "operator: \"{}\"\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {{ {1}: \"{}\", {}: \"{}\" }}",
        jwt(&operator, &operator, json!({"type": "operator", "version": 2})),
        system.public_key(),
        jwt(&operator, &system, json!({"type": "account", "version": 2})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "version": 2, "limits": limits})),
    );
    let token = jwt(&account, &user, json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1}));
    let section = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    let credentials = section("NATS USER JWT", token) + &section("USER NKEY SEED", user.seed().unwrap());
    let nats = Nats::with_settings(1, &settings, ConnectOptions::with_credentials(&credentials).unwrap());
    let sandbox = app(&nats, TO_FILE);
    sandbox.write("user.creds", credentials);
    needs_keys(&nats, &sandbox, "creds: user.creds");
}

#[test]
fn by_a_certificate_over_tls() {
    let keys = Sandbox::new();
    keys.make_certificates();
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| keys.path(name));
    let settings = format!(
        "tls {{ ca_file: {ca:?}, cert_file: {cert:?}, key_file: {key:?}, verify_and_map: true, timeout: 20 }}
         authorization {{ users = [{{user: localhost}}] }}"
    );
    let options = ConnectOptions::new().add_root_certificates(ca.clone()).tls_server_name("localhost");
    let mut nats = Nats::with_settings(1, &settings, options.add_client_certificate(cert.clone(), key.clone()));
    let identity = format!("cert: {cert:?}, key: {key:?}");

    let by_address = app(&nats, TO_FILE);
    connect_with(&by_address, &nats, &format!("ca: {ca:?}, {identity}"));
    by_address.run().ends(1).says("is not valid for");

    nats.url = nats.url.replace("nats://127.0.0.1", "tls://localhost");
    for keys in [identity.clone(), format!("ca: {ca:?}")] {
        let sandbox = app(&nats, TO_FILE);
        connect_with(&sandbox, &nats, &keys);
        sandbox.run().ends(1).says("cannot connect");
    }
    needs_keys(&nats, &app(&nats, TO_FILE), &format!("ca: {ca:?}, {identity}"));
}

#[test]
fn a_request_that_the_user_may_not_make_is_a_fault_that_names_it() {
    for denied in ["$JS.API.STREAM.MSG.GET", "$JS.API.CONSUMER.MSG.NEXT"] {
        let settings = format!(
            "authorization {{ users = [{{user: admin, password: admin}},
             {{user: reader, password: opensesame, permissions: {{publish: {{deny: ['{denied}.>']}}}}}}] }}"
        );
        let nats =
            Nats::with_settings(1, &settings, ConnectOptions::with_user_and_password("admin".into(), "admin".into()));
        let sandbox = app(&nats, TO_FILE);
        connect_with(&sandbox, &nats, "timeout: 2s");
        edit(&sandbox, "nats://", "nats://reader:opensesame@");
        nats.publish_numbers(1..=1);
        sandbox.run().ends(1).says(denied);
    }
}
