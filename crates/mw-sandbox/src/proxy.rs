//! One sandbox's way to its granted hosts: an HTTP proxy that listens inside and connects outside.
//! The loopback is shared with the conversation's other sandboxes, so it asks for a token.

mod upstream;

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::Uri;
use mw_protocol::{Grants, Proxies};

use self::upstream::Upstream;
use crate::namespaces::{Link, SocketKind};

const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_CONNECTIONS: usize = 128;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Proxy {
    listener: TcpListener,
    port: u16,
    login: String,
    grants: Grants,
    upstream: Upstream,
}

/// A status, and why.
type Refusal = (u16, String);

#[derive(Debug, PartialEq)]
pub struct Request {
    pub host: String,
    pub port: u16,
    pub is_a_tunnel: bool,
    /// What the server gets first.
    pub opening: Vec<u8>,
}

impl Proxy {
    pub fn open(namespaces: &Path, grants: Grants, proxies: &Proxies) -> io::Result<Self> {
        mw_sys::network::look_up_hosts_in_files_and_dns();
        let socket = Link::to(namespaces)?.socket(SocketKind::Tcp4)?;
        rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        rustix::net::listen(&socket, 128)?;
        let (listener, mut token) = (TcpListener::from(socket), [0; 18]);
        rustix::rand::getrandom(&mut token, rustix::rand::GetRandomFlags::empty())?;
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            login: format!("mw:{}", BASE64_URL_SAFE_NO_PAD.encode(token)),
            grants,
            upstream: Upstream::new(proxies),
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}@127.0.0.1:{}", self.login, self.port)
    }

    pub fn serve(self) {
        let proxy = Arc::new(self);
        for client in accepted(proxy.listener.incoming())
            .filter(|_| Arc::strong_count(&proxy) <= MAX_CONNECTIONS)
        {
            let proxy = Arc::clone(&proxy);
            // Without a thread the connection is closed, which its client reports.
            let _ = std::thread::Builder::new().spawn(move || proxy.attend(client));
        }
    }

    fn attend(&self, mut client: TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(TIMEOUT))?;
        let (mut head, mut chunk) = (Vec::new(), [0; 4096]);
        let request = loop {
            match client.read(&mut chunk)? {
                0 => return Ok(()),
                length => head.extend(&chunk[..length]),
            }
            if let Some(request) = parse(&head, &self.login).transpose() {
                break request;
            }
        };
        let (mut server, request) = match request
            .and_then(|mut request| Ok((self.connect(&mut request)?, request)))
        {
            Ok(connected) => connected,
            Err((status, why)) => {
                let body = format!("meanwhile's proxy: {why}\n");
                return write!(
                    client,
                    "HTTP/1.1 {status} Refused by meanwhile's proxy\r\nProxy-Authenticate: Basic realm=\"meanwhile\"\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                    body.len()
                );
            }
        };
        if request.is_a_tunnel {
            client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
        }
        server.write_all(&request.opening)?;
        client.set_read_timeout(None)?;
        let pump =
            |mut from: &TcpStream, mut to: &TcpStream| to_end(io::copy(&mut from, &mut to), to);
        std::thread::scope(|scope| {
            scope.spawn(|| pump(&client, &server));
            pump(&server, &client);
        });
        Ok(())
    }

    /// The name is looked up once, so the address that was checked is the one that is used. Behind a
    /// company's proxy the name may be unknown here, and that proxy decides where it leads.
    fn connect(&self, request: &mut Request) -> Result<TcpStream, Refusal> {
        let (host, port) = (request.host.clone(), request.port);
        if !self.grants.admits(&host, port) {
            return Err((403, format!("{host}:{port} is not granted")));
        }
        let addresses = (host.as_str(), port).to_socket_addrs().map(Vec::from_iter);
        if addresses
            .iter()
            .flatten()
            .any(|address| is_private(address.ip()))
        {
            return Err((403, format!("{host} has a private address")));
        }
        if let Some(connected) = self.upstream.connect(request) {
            return connected
                .map_err(|error| (502, format!("the proxy in your environment: {error}")));
        }
        addresses
            .and_then(connect_to_any)
            .map_err(|error| (502, format!("{host}: {error}")))
    }
}

/// The clients that could be accepted. A failure, as for want of descriptors, passes.
fn accepted<T>(incoming: impl Iterator<Item = io::Result<T>>) -> impl Iterator<Item = T> {
    incoming.filter_map(|client| {
        client
            .inspect_err(|_| std::thread::sleep(ACCEPT_RETRY))
            .ok()
    })
}

fn connect_to_any(addresses: impl IntoIterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let mut connected = addresses
        .into_iter()
        .map(|address| TcpStream::connect_timeout(&address, TIMEOUT));
    connected
        .find(Result::is_ok)
        .unwrap_or_else(|| Err(io::Error::other("it does not answer")))
}

fn to_end(copied: io::Result<u64>, to: &TcpStream) {
    // It may be closed already.
    let _ = to.shutdown(if copied.is_ok() {
        Shutdown::Write
    } else {
        Shutdown::Both
    });
}

/// Reads the head of a request.
///
/// None while the head is not whole.
pub fn parse(bytes: &[u8], login: &str) -> Result<Option<Request>, Refusal> {
    let bad = |why: &str| (400, why.to_owned());
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) =
        request.parse(bytes).map_err(|_| bad("that is not HTTP"))?
    else {
        return if bytes.len() > MAX_HEAD_BYTES {
            Err(bad("the request's head is over 32 KiB"))
        } else {
            Ok(None)
        };
    };
    let expected = format!("Basic {}", BASE64_STANDARD.encode(login));
    if !request.headers.iter().any(|header| {
        header.name.eq_ignore_ascii_case("proxy-authorization")
            && header.value == expected.as_bytes()
    }) {
        return Err((407, "the token is wrong or missing".to_owned()));
    }
    let (method, uri) = (
        request.method.unwrap_or_default(),
        request
            .path
            .unwrap_or_default()
            .parse::<Uri>()
            .map_err(|_| bad("that is not a URL"))?,
    );
    let is_a_tunnel = method == "CONNECT";
    let host = uri
        .host()
        .filter(|_| is_a_tunnel || uri.scheme_str() == Some("http"))
        .ok_or_else(|| bad("expected CONNECT, or an http:// URL"))?;
    let (port, mut opening) = (uri.port_u16().unwrap_or(80), Vec::new());
    if !is_a_tunnel {
        let (target, port) = (
            uri.path_and_query().map_or("/", |target| target.as_str()),
            uri.port()
                .map(|port| format!(":{port}"))
                .unwrap_or_default(),
        );
        // A second request on this connection might be meant for another host, and would carry the token.
        opening =
            format!("{method} {target} HTTP/1.1\r\nHost: {host}{port}\r\nConnection: close\r\n")
                .into_bytes();
        let is_passed_on =
            |name: String| !name.starts_with("proxy-") && name != "host" && name != "connection";
        for header in request
            .headers
            .iter()
            .filter(|header| is_passed_on(header.name.to_ascii_lowercase()))
        {
            opening.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        opening.extend(b"\r\n");
    }
    opening.extend(&bytes[length..]);
    Ok(Some(Request {
        host: host.to_owned(),
        port,
        is_a_tunnel,
        opening,
    }))
}

fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            v4.is_private()
                || v4.is_loopback()
                || v4.is_link_local()
                || matches!(
                    v4.octets(),
                    [0 | 224.., ..] | [100, 64..128, ..] | [198, 18 | 19, ..] | [192, 0, 0, _]
                )
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 lead to the IPv4 address inside them.
            [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => {
                is_private(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => !(0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_may_be_reached() {
        for address in "127.0.0.1 0.0.0.0 10.1.1.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 ::1 :: fd00::1 fe80::1 ::ffff:10.0.0.1 64:ff9b::7f00:1".split(' ') {
            assert!(is_private(address.parse().unwrap()), "{address}");
        }
        for address in ["203.0.113.7", "2001:db8::1", "64:ff9b::cb00:7107"] {
            assert!(!is_private(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_failed_accept_does_not_end_the_proxy() {
        let incoming = [Ok(1), Err(rustix::io::Errno::MFILE.into()), Ok(2)];
        assert_eq!(Vec::from_iter(accepted(incoming.into_iter())), [1, 2]);
    }

    #[test]
    fn a_request_needs_the_token_and_does_not_pass_it_on() {
        let request = b"POST http://a.test/x?y HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: Basic bXc6dA==\r\nA: b\r\n\r\nbody";
        let opening =
            b"POST /x?y HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\nA: b\r\n\r\nbody".to_vec();
        assert_eq!(
            parse(request, "mw:t"),
            Ok(Some(Request {
                host: "a.test".into(),
                port: 80,
                is_a_tunnel: false,
                opening
            }))
        );
        assert_eq!(parse(&request[..40], "mw:t"), Ok(None));
        assert_eq!(parse(request, "mw:u").unwrap_err().0, 407);
    }
}
