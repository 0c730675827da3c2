//! As much HTTP/1.1 as one request per connection needs.
//! Write errors are ignored, because the client may have hung up.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use serde_json::Value;

pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    /// Nothing if the client hangs up first or does not speak HTTP.
    pub fn read(mut stream: &TcpStream) -> Option<Self> {
        let mut received = Vec::new();
        let mut request = loop {
            let mut buffer = [0; 8192];
            let count = stream.read(&mut buffer).ok().filter(|count| *count > 0)?;
            received.extend_from_slice(&buffer[..count]);
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut head = httparse::Request::new(&mut headers);
            if let httparse::Status::Complete(length) = head.parse(&received).ok()? {
                let headers = head.headers.iter().map(|header| {
                    (
                        header.name.to_owned(),
                        String::from_utf8_lossy(header.value).into_owned(),
                    )
                });
                break Self {
                    method: head.method?.to_owned(),
                    target: head.path?.to_owned(),
                    headers: headers.collect(),
                    body: received[length..].to_vec(),
                };
            }
        };
        let length: usize = request
            .header("content-length")
            .unwrap_or("0")
            .parse()
            .ok()?;
        let start = request.body.len().min(length);
        request.body.resize(length, 0);
        stream.read_exact(&mut request.body[start..]).ok()?;
        Some(request)
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self
            .headers
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }
}

pub fn send_json(stream: &TcpStream, status: u16, retry_after: Option<&str>, body: &Value) {
    let extra = retry_after
        .map(|delay| format!("Retry-After: {delay}\r\n"))
        .unwrap_or_default();
    send_head(stream, status, "application/json", &extra);
    send_chunk(stream, body.to_string().as_bytes());
    end_stream(stream);
}

pub fn begin_stream(stream: &TcpStream, content_type: &str) {
    send_head(stream, 200, content_type, "");
}

/// Cuts each event in two chunks, inside a multi-byte character if it has one.
pub fn send_events(stream: &TcpStream, events: &[String]) {
    for event in events {
        let inside_character = (0..event.len()).find(|at| !event.is_char_boundary(*at));
        let (first, second) = event
            .as_bytes()
            .split_at(inside_character.unwrap_or(event.len() / 2));
        send_chunk(stream, first);
        send_chunk(stream, second);
    }
}

pub fn end_stream(stream: &TcpStream) {
    send_chunk(stream, b"");
    let _ = stream.shutdown(Shutdown::Write);
}

fn send_head(mut stream: &TcpStream, status: u16, content_type: &str, extra: &str) {
    let reason = if status == 200 { "OK" } else { "Error" };
    let head = format!(
        "HTTP/1.1 {status} {reason}\r\nContent-Type: {content_type}\r\n\
         Transfer-Encoding: chunked\r\nConnection: close\r\n{extra}\r\n"
    );
    let _ = stream.write_all(head.as_bytes());
}

fn send_chunk(mut stream: &TcpStream, data: &[u8]) {
    let mut chunk = format!("{:x}\r\n", data.len()).into_bytes();
    chunk.extend_from_slice(data);
    chunk.extend_from_slice(b"\r\n");
    let _ = stream.write_all(&chunk);
}
