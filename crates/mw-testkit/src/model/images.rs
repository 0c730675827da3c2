//! The images in a request, held to each provider's own format.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::Provider;
use super::history::{ensure, list, optional, required};

const MAX_BASE64_BYTES: usize = 5 << 20;
const SIGNATURES: [(&str, &[u8]); 4] = [
    ("image/png", b"\x89PNG"),
    ("image/jpeg", b"\xff\xd8\xff"),
    ("image/gif", b"GIF8"),
    ("image/webp", b"RIFF"),
];

/// The content of each. A model whose name ends in `-blind` takes none.
pub fn read(provider: Provider, model: &str, body: &Value) -> Result<Vec<Vec<u8>>, String> {
    let mut images = Vec::new();
    for message in ["messages", "input", "contents"]
        .into_iter()
        .flat_map(|field| list(&body[field]))
    {
        for part in ["content", "parts", "images"]
            .into_iter()
            .flat_map(|field| list(&message[field]))
        {
            if let Some((media_type, base64)) = of_part(provider, part)? {
                ensure(
                    message["role"] == "user",
                    "only a user's message may have an image",
                )?;
                ensure(
                    !model.ends_with("-blind"),
                    "this model does not support image input",
                )?;
                images.push(decode(media_type.as_deref(), &base64)?);
            }
        }
    }
    Ok(images)
}

/// The media type, where the provider wants one, and the base64.
fn of_part(provider: Provider, part: &Value) -> Result<Option<(Option<String>, String)>, String> {
    let of_url = |url: String| {
        let parts = url
            .strip_prefix("data:")
            .and_then(|rest| rest.split_once(";base64,"));
        parts
            .map(|(media_type, base64)| (Some(media_type.to_owned()), base64.to_owned()))
            .ok_or("an image's URL is no data URL")
    };
    Ok(Some(match (provider, optional(&part["type"]).as_str()) {
        (Provider::Anthropic, "image") => {
            ensure(
                part["source"]["type"] == "base64",
                "an image's source is not base64",
            )?;
            (
                Some(required(&part["source"], "media_type")?),
                required(&part["source"], "data")?,
            )
        }
        (Provider::OpenAi, "input_image") => of_url(required(part, "image_url")?)?,
        (Provider::OpenAiChat, "image_url") => of_url(required(&part["image_url"], "url")?)?,
        (Provider::Gemini, _) if part["inlineData"].is_object() => (
            Some(required(&part["inlineData"], "mimeType")?),
            required(&part["inlineData"], "data")?,
        ),
        (Provider::Ollama, _) if part.is_string() => (None, optional(part)),
        (_, kind) if kind.contains("image") => return Err(format!("a part has the type {kind}")),
        _ => return Ok(None),
    }))
}

fn decode(media_type: Option<&str>, base64: &str) -> Result<Vec<u8>, String> {
    ensure(base64.len() <= MAX_BASE64_BYTES, "an image exceeds 5 MB")?;
    let content = BASE64_STANDARD
        .decode(base64)
        .map_err(|error| format!("an image is not base64: {error}"))?;
    let fits = |(named, start): &(&str, &[u8])| {
        content.starts_with(start) && media_type.is_none_or(|given| given == *named)
    };
    ensure(
        SIGNATURES.iter().any(fits),
        "an image does not match its media type",
    )
    .map(|()| content)
}
