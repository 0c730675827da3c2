//! What a command reads from stdin: text that is piped in, and answers to its questions.

use std::io::{self, Read, Write};

use mw_protocol::{Context, Result};

/// Reads to the end of the input, or up to `max_bytes`. An error says "cannot {action}".
pub fn read_up_to(max_bytes: u64, action: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin()
        .take(max_bytes)
        .read_to_end(&mut bytes)
        .cannot(action)?;
    Ok(bytes)
}

/// Asks on stderr, and returns the line that is typed, without the spaces around it.
pub fn answer_to(question: &str) -> Result<String> {
    // A terminal that takes no output has nobody at it.
    let _ = write!(io::stderr(), "{question}");
    let mut typed = String::new();
    io::stdin()
        .read_line(&mut typed)
        .cannot("read the answer")?;
    Ok(typed.trim().to_owned())
}

/// Asks a question to which no is the safe answer.
pub fn agrees(question: &str) -> Result<bool> {
    let typed = answer_to(&format!("{question} [y/N] "))?;
    Ok(matches!(&*typed.to_lowercase(), "y" | "yes"))
}
