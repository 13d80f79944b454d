//! An HTTP server that answers as a test says, and keeps what it was sent.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Sandbox;
use super::web::Message;

/// The bytes of a reply. One that does not end as its length says, or is empty, drops the connection.
pub fn reply(status: u16, headers: &str, body: impl ToString) -> String {
    let body = body.to_string();
    format!(
        "HTTP/1.1 {status} Status\r\nContent-Type: application/json\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Message>>>,
}

impl Mock {
    /// `answer` gets each request, and how many came before it.
    pub fn start(answer: impl Fn(&Message, usize) -> String + Send + Sync + 'static) -> Mock {
        Mock::serve(None, answer)
    }

    /// With the certificate that the sandbox has made.
    pub fn start_tls(sandbox: &Sandbox, answer: impl Fn(&Message, usize) -> String + Send + Sync + 'static) -> Mock {
        let (chain, key) = (
            CertificateDer::from_pem_file(sandbox.path("cert.pem")),
            PrivateKeyDer::from_pem_file(sandbox.path("key.pem")),
        );
        #[allow(deprecated, reason = "the process has just one crypto provider")]
        let config =
            rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![chain.unwrap()], key.unwrap());
        Mock::serve(Some(Arc::new(config.unwrap())), answer)
    }

    fn serve(
        tls: Option<Arc<rustls::ServerConfig>>,
        answer: impl Fn(&Message, usize) -> String + Send + Sync + 'static,
    ) -> Mock {
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
        let start = if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" };
        let mock = Mock { url: format!("{start}:{}", listener.local_addr().unwrap().port()), seen: Arc::default() };
        let seen = mock.seen.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (tls, seen, answer) = (tls.clone(), seen.clone(), answer.clone());
                let answer = move |request: Message| {
                    let before = {
                        let mut seen = seen.lock().unwrap();
                        seen.push(request.clone());
                        seen.len() - 1
                    };
                    answer(&request, before)
                };
                std::thread::spawn(move || match tls {
                    Some(tls) => {
                        talk(rustls::StreamOwned::new(rustls::ServerConnection::new(tls).unwrap(), socket), answer)
                    }
                    None => talk(socket, answer),
                });
            }
        });
        mock
    }

    pub fn seen(&self) -> Vec<Message> {
        self.seen.lock().unwrap().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.seen().iter().map(|request| request.target().to_owned()).collect()
    }
}

fn talk(socket: impl Read + Write, answer: impl Fn(Message) -> String) {
    let mut socket = BufReader::new(socket);
    while let Ok(request) = Message::read(&mut socket) {
        let text = answer(request);
        let is_whole = Message::read(&mut text.as_bytes())
            .is_ok_and(|reply| reply.header("content-length") == reply.body.len().to_string());
        if socket.get_mut().write_all(text.as_bytes()).and_then(|()| socket.get_mut().flush()).is_err() || !is_whole {
            return;
        }
    }
}
