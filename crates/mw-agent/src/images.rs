//! Images for a model: telling them from other files, and keeping them within what providers take.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use imagesize::ImageType;
use mw_protocol::agent::{Attachment, Image};
use mw_protocol::{Error, Result, words};

use crate::disk;

const MAX_BYTES: usize = Attachment::MAX_IMAGE_BYTES;
const MAX_SIDE_PIXELS: usize = 8000;

/// An image with its content.
#[derive(Clone)]
pub struct Picture {
    pub image: Image,
    pub base64: String,
    /// Such as `a PNG image of 800 × 600 pixels`.
    pub description: String,
}

impl Picture {
    /// None if this content is no image of a kind that providers take. An error calls it `name`.
    pub fn of(name: &str, content: &[u8]) -> Result<Option<Self>> {
        let kind = match imagesize::image_type(content) {
            Ok(ImageType::Png) => "PNG",
            Ok(ImageType::Jpeg) => "JPEG",
            // A text may begin with these letters too.
            Ok(ImageType::Gif) if content.contains(&0) => "GIF",
            Ok(ImageType::Webp) => "WebP",
            _ => return Ok(None),
        };
        let size = imagesize::blob_size(content)
            .map_err(|_| Error::invalid(format!("{name} is a damaged {kind} image")))?;
        let (bytes, pixels) = (
            content.len() as u64,
            format!("{} × {} pixels", size.width, size.height),
        );
        if content.len() > MAX_BYTES {
            return Err(Error::invalid(format!(
                "{name} has {}, and an image may have at most {}",
                words::size(bytes),
                words::size(MAX_BYTES as u64)
            )));
        }
        if size.width.max(size.height) > MAX_SIDE_PIXELS {
            return Err(Error::invalid(format!(
                "{name} has {pixels}, and an image may have at most {MAX_SIDE_PIXELS} on a side"
            )));
        }
        let image = Image {
            hash: disk::hash(content),
            media_type: format!("image/{}", kind.to_lowercase()),
            bytes,
        };
        Ok(Some(Self {
            image,
            base64: BASE64_STANDARD.encode(content),
            description: format!("a {kind} image of {pixels}"),
        }))
    }
}
