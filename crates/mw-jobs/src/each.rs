//! From the start of a set to the starts of its jobs. Pure decisions.

use mw_protocol::remote::{Each, InSet, Venue};
use mw_protocol::{
    Command, Error, HumanDuration, JobSpec, Kind, Lifetime, OsText, RequestId, Result, Scheduling,
    words,
};

/// What Slurm allows an array unless it is told otherwise.
pub const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 4096;
const PLACEHOLDER: &str = "{}";
const VARIABLE: &str = "EACH_LINE";
/// The queue of a set's jobs on this machine, unless it names another.
pub const QUEUE: &str = "each";

/// Refuses what a set cannot have. For one that this daemon is to make, it sets apart what is about its jobs.
pub fn admit(spec: &mut JobSpec) -> Result<()> {
    let (command, venue) = (spec.command.to_line(), spec.venue());
    let Some(each) = &mut spec.each else {
        return Ok(());
    };
    let asked = &mut spec.scheduling;
    let problem = if each.lines.is_empty() || each.lines.len() > MAX_LINES {
        format!(
            "a set needs 1 to {MAX_LINES} lines, and this has {}",
            each.lines.len()
        )
    } else if let Some(index) = each
        .lines
        .iter()
        .position(|line| line.len() > MAX_LINE_BYTES || line.contains('\0'))
    {
        format!(
            "line {} of the set is longer than {MAX_LINE_BYTES} bytes, or has a NUL byte",
            index + 1
        )
    } else if !command.contains(PLACEHOLDER) && !command.contains(VARIABLE) {
        format!("the command of a set needs {PLACEHOLDER} where each line is to go")
    } else if spec.tty
        || spec.kind == Kind::Service
        || spec.port.is_some()
        || spec.ready.is_some()
        || !spec.watches.is_empty()
        || asked.has_a_schedule()
    {
        "the jobs of a set run to their end, and raise one notice together. So they have no terminal, port, ready condition, watch or schedule".to_owned()
    } else {
        if venue == Venue::Set {
            let own = Scheduling {
                after: std::mem::take(&mut asked.after),
                delay: asked.delay.take(),
                at: asked.at.take(),
                ..Scheduling::default()
            };
            // A restart has set them apart already.
            if let Some(theirs) =
                Some(std::mem::replace(asked, own)).filter(|theirs| !theirs.is_plain())
            {
                each.scheduling = theirs;
            }
            each.request = RequestId::fresh().0;
        }
        return Ok(());
    };
    Err(Error::invalid(problem))
}

/// The start of one of a set's jobs.
pub fn member(set: &JobSpec, each: &Each, place: InSet) -> JobSpec {
    let line = &each.lines[place.index];
    let command = match &set.command {
        Command::Argv(argv) => Command::Argv(argv.iter().map(|word| replace(word, line)).collect()),
        // The line is quoted at the very start, where no quote can be open. So it is never read as code.
        Command::Line(script) => Command::Line(
            format!(
                "export {VARIABLE}={}; {}",
                words::command_line(&[line]),
                with_the_variable(&script.to_string())
            )
            .into(),
        ),
    };
    let queue = each
        .scheduling
        .queue
        .clone()
        .or_else(|| set.slurm.is_none().then(|| QUEUE.to_owned()));
    let mut spec = JobSpec {
        command,
        scheduling: Scheduling {
            queue,
            ..each.scheduling.clone()
        },
        each: None,
        in_set: Some(place),
        name: None,
        notify: false,
        stall: Some(HumanDuration::ZERO),
        lifetime: Some(Lifetime::Daemon),
        ..set.clone()
    };
    if matches!(spec.command, Command::Argv(_)) {
        spec.env.push((VARIABLE.into(), line.as_str().into()));
    }
    spec
}

/// A start's command as one shell line, which for a set is a loop over its lines.
pub fn as_one_line(spec: &JobSpec) -> String {
    let command = spec.command.to_line();
    match &spec.each {
        Some(each) => format!(
            "for {VARIABLE} in {}; do\n{}\ndone",
            words::command_line(&each.lines),
            with_the_variable(&command)
        ),
        None => command,
    }
}

fn replace(word: &OsText, line: &str) -> OsText {
    str::from_utf8(word.as_bytes()).map_or_else(
        |_| word.clone(),
        |text| text.replace(PLACEHOLDER, line).into(),
    )
}

/// Puts the variable in each placeholder's place, quoted so that it stays one word wherever that stands.
fn with_the_variable(script: &str) -> String {
    let (mut result, mut open, mut rest) = (String::new(), Vec::new(), script);
    while let Some(c) = rest.chars().next() {
        let quote = open.last().copied();
        if let Some(after) = rest.strip_prefix(PLACEHOLDER) {
            result += &match quote {
                Some('"') => format!("${{{VARIABLE}}}"),
                Some('\'') => format!("'\"${VARIABLE}\"'"),
                _ => format!("\"${VARIABLE}\""),
            };
            rest = after;
            continue;
        }
        let mut length = c.len_utf8();
        match (quote, c) {
            (Some('\''), '\'') | (Some('"'), '"') | (Some('('), ')') | (Some('`'), '`') => {
                open.truncate(open.len() - 1);
            }
            (Some('\''), _) => {}
            (_, '\\') => length += rest[1..].chars().next().map_or(0, char::len_utf8),
            (Some('"'), '(') if result.ends_with('$') => open.push(c),
            (_, '`') | (None | Some('(' | '`'), '\'' | '"' | '(') => open.push(c),
            _ => {}
        }
        result += &rest[..length];
        rest = &rest[length..];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_stays_one_word_in_any_quotes() {
        let line = "a  * $(echo no) `echo no` '\" \\";
        for script in [
            "printf '[%s]' {}",
            "printf '[%s]' \"{}\"",
            "printf '[%s]' '{}'",
            "printf %s \"$(printf '[%s]' {})\"",
            ": \\' \"it's\"; printf '[%s]' {}",
        ] {
            let ran = std::process::Command::new("bash")
                .args(["-c", &with_the_variable(script)])
                .env(VARIABLE, line)
                .output()
                .unwrap();
            assert_eq!(
                String::from_utf8_lossy(&ran.stdout),
                format!("[{line}]"),
                "{script}"
            );
        }
    }
}
