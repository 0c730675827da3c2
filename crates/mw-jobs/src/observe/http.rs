//! Asking a job's own server for a URL.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::Pin;
use std::time::Duration;

use http::header::{ACCEPT, CONNECTION, HOST};
use http::{Request, Uri};
use hyper::body::Body;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use mw_protocol::{Error, Result, words};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

/// Hanging up on a server that is still writing makes it log an error, so it gets this long.
const TIME_FOR_THE_BODY: Duration = Duration::from_secs(1);

/// A URL on this machine. Requests go to the job's own listener, so its host is never looked up.
pub struct Target {
    uri: Uri,
    pub port: u16,
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        let bad =
            |why: &str| Error::invalid(format!("cannot wait for {}: {why}", words::quoted(url)));
        if url.starts_with('/') {
            return Err(bad("it is a path, and the job has no port")
                .hint("give the job a port, or give a whole URL"));
        }
        let whole = if url.contains("://") {
            url.to_owned()
        } else {
            format!("http://{url}")
        };
        let uri: Uri = whole.parse().map_err(|_| bad("it is not a URL"))?;
        if uri.scheme_str() != Some("http") {
            return Err(bad("only http:// is supported").hint("wait for the port instead"));
        }
        let host = uri
            .host()
            .unwrap_or_default()
            .trim_matches(['[', ']'])
            .to_ascii_lowercase();
        let is_local_address = host
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified());
        if !(is_local_address || host == "localhost" || host.ends_with(".localhost")) {
            return Err(bad("its host must be localhost or a loopback address"));
        }
        let names_a_port = uri
            .authority()
            .is_some_and(|authority| !authority.as_str().ends_with(authority.host()));
        match uri.port_u16() {
            Some(port @ 1..) => Ok(Self { uri, port }),
            None if !names_a_port => Ok(Self { uri, port: 80 }),
            _ => Err(bad("its port must lie between 1 and 65535")),
        }
    }

    /// The status of a GET.
    pub async fn get(&self, stream: TcpStream) -> Result<u16> {
        let failed = |error: hyper::Error| match std::error::Error::source(&error) {
            Some(cause) if !error.is_parse() => Error::failed(cause.to_string()),
            _ => Error::failed("the answer was not HTTP"),
        };
        // Only the status matters, and small test servers are careless with the rest.
        let (mut sender, connection) = http1::Builder::new()
            .title_case_headers(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(failed)?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let query = self
            .uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let request = Request::get(format!("{}{query}", self.uri.path()))
            .header(
                HOST,
                format!("{}:{}", self.uri.host().unwrap_or_default(), self.port),
            )
            .header(ACCEPT, "*/*")
            .header(CONNECTION, "close")
            .body(String::new())
            .map_err(|error| Error::invalid(error.to_string()))?;
        let (head, mut body) = sender
            .send_request(request)
            .await
            .map_err(failed)?
            .into_parts();
        tokio::spawn(tokio::time::timeout(TIME_FOR_THE_BODY, async move {
            let _connection = connection;
            while let Some(Ok(_)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
            {
            }
        }));
        Ok(head.status.as_u16())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_urls_on_this_machine_can_be_waited_for() {
        for (url, port) in [
            ("http://localhost:3000/health?a=b", Some(3000)),
            ("127.0.0.1:81", Some(81)),
            ("http://[::1]:82", Some(82)),
            ("http://App.localhost", Some(80)),
            ("http://localhost:99999", None),
            ("https://localhost:3000", None),
            ("http://example.invalid:3000", None),
            ("http://localhost@example.invalid", None),
            ("http://localhost/a\r\nX: y", None),
        ] {
            assert_eq!(
                Target::parse(url).ok().map(|target| target.port),
                port,
                "{url}"
            );
        }
    }
}
