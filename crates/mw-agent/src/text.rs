//! From the bytes of a file that a person has saved, to text for a model.

/// The text, with line feeds and without a byte order mark. None if it is binary.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    (!text.contains('\0')).then(|| text.replace("\r\n", "\n"))
}
