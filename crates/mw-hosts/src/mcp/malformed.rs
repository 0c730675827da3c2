//! Answering the lines that are not JSON. rmcp drops those, which leaves their sender waiting.

use rmcp::ErrorData;
use rmcp::model::RequestId;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::mpsc;

/// rmcp refuses a longer line by itself.
const MAX_LINE_BYTES: u64 = 16 << 20;

/// An error, with the id of its request if that can be told.
pub type Refusal = (ErrorData, Option<RequestId>);

/// Returns the lines that are JSON, and a refusal for each of the others.
pub fn sift(
    input: impl AsyncRead + Unpin + Send + 'static,
) -> (DuplexStream, mpsc::Receiver<Refusal>) {
    let ((mut sound, sifted), (refuse, refusals)) = (tokio::io::duplex(64 << 10), mpsc::channel(1));
    tokio::spawn(async move {
        let (mut input, mut is_a_rest) = (BufReader::new(input), false);
        loop {
            let mut line = Vec::new();
            let Ok(1..) = (&mut input)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .await
            else {
                return;
            };
            let is_cut = !line.ends_with(b"\n");
            let is_whole = !std::mem::replace(&mut is_a_rest, is_cut) && !is_cut;
            let is_passed_on = match refusal(&line).filter(|_| is_whole) {
                Some(refusal) => refuse.send(refusal).await.is_ok(),
                None => sound.write_all(&line).await.is_ok(),
            };
            if !is_passed_on {
                return;
            }
        }
    });
    (sifted, refusals)
}

fn refusal(line: &[u8]) -> Option<Refusal> {
    /// Fields that are skipped are not decoded, so half of a surrogate pair does no harm in them.
    #[derive(Deserialize)]
    struct Addressed {
        id: RequestId,
    }
    let line = Some(
        line.strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(line)
            .trim_ascii(),
    )
    .filter(|line| !line.is_empty())?;
    let cause = serde_json::from_slice::<serde_json::Value>(line).err()?;
    let id = serde_json::from_slice::<Addressed>(line)
        .ok()
        .map(|request| request.id);
    Some((
        ErrorData::parse_error(format!("the message is not valid JSON: {cause}"), None),
        id,
    ))
}
