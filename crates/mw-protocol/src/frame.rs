//! Frames: a JSON object behind its length, a big-endian 32-bit number.

use std::fmt::Display;
use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const MAX_BYTES: usize = 16 << 20;
pub const HEADER_BYTES: usize = 4;

/// Fails with `InvalidData` if the value does not fit in a frame.
pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = serde_json::to_vec(value)?;
    Ok([&header(body.len())?[..], &body].concat())
}

/// What goes before a body of this length. Fails with `InvalidData` past the limit.
pub fn header(length: usize) -> io::Result<[u8; HEADER_BYTES]> {
    Ok((within_limit(length)? as u32).to_be_bytes())
}

/// The length of the body that follows a header. Fails with `InvalidData` past the limit.
pub fn body_length(header: [u8; HEADER_BYTES]) -> io::Result<usize> {
    within_limit(u32::from_be_bytes(header) as usize)
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    let malformed = |cause: &dyn Display| {
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("malformed frame: {cause}"),
        )
    };
    // Checking the encoding once is quicker than checking each string.
    let text = str::from_utf8(body).map_err(|error| malformed(&error))?;
    serde_json::from_str(text).map_err(|error| malformed(&error))
}

/// Blocks until one frame has arrived.
pub fn read<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let mut header = [0; HEADER_BYTES];
    reader.read_exact(&mut header)?;
    let mut body = vec![0; body_length(header)?];
    reader.read_exact(&mut body)?;
    decode(&body)
}

/// Blocks until one frame has been written.
pub fn write(writer: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    writer.write_all(&encode(value)?)
}

/// Removes the first frame from a buffer, if all of it is there.
pub fn take<T: DeserializeOwned>(buffer: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((header, rest)) = buffer.split_first_chunk() else {
        return Ok(None);
    };
    let length = body_length(*header)?;
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    let value = decode(body)?;
    buffer.drain(..HEADER_BYTES + length);
    Ok(Some(value))
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length <= MAX_BYTES {
        return Ok(length);
    }
    let message = format!("a frame of {length} bytes is over the limit of 16 MiB");
    Err(io::Error::new(io::ErrorKind::InvalidData, message))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn frames_come_out_whole_however_they_arrive() {
        let sent = [json!({"a": "€"}), json!({})];
        let (mut buffer, mut received) = (Vec::new(), Vec::new());
        for byte in sent.iter().flat_map(|value| encode(value).unwrap()) {
            buffer.push(byte);
            received.extend(take::<Value>(&mut buffer).unwrap());
        }
        assert_eq!(received, sent);
        assert!(buffer.is_empty());
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header() {
        assert!(take::<Value>(&mut vec![1, 0, 0, 0]).unwrap().is_none());
        let error = take::<Value>(&mut vec![1, 0, 0, 1]).unwrap_err();
        assert!(error.to_string().contains("16 MiB"));
    }
}
