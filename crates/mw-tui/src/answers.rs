//! The answers to a question: how they are offered, and how what is typed is read.

use mw_protocol::agent::{Answer, Question};
use mw_protocol::{Subject, words};

/// The answers that a question takes.
pub fn choices(question: Option<&Question>) -> String {
    let always = question
        .filter(|question| question.can_remember())
        .map(|question| {
            let (mut commands, mut are_jobs) = (Vec::new(), false);
            // A daemon of 0.1.0 names no rules.
            let only = question
                .remember
                .clone()
                .filter(|_| question.rules.is_empty())
                .map(Subject::Command);
            for subject in question.rules.iter().map(|rule| &rule.subject).chain(&only) {
                if let Subject::Command(first_words) | Subject::Job(first_words) = subject {
                    commands.push(format!(
                        "`{} …`",
                        words::one_line(&words::command_line(first_words))
                    ));
                }
                are_jobs |= matches!(subject, Subject::Job(_));
            }
            let what = if commands.is_empty() {
                "open that".to_owned()
            } else {
                commands.join(" and ")
            };
            format!(
                ", [a]lways {what}{} in this project",
                if are_jobs { ", as a job too," } else { "" }
            )
        });
    format!("[y]es, [n]o{}", always.unwrap_or_default())
}

/// What the agent is to do instead, in an answer such as `no, use pnpm` or `n use pnpm`.
pub fn instead(typed: &str) -> Option<&str> {
    let is_a_break = |c: char| c.is_whitespace() || ",.:;!".contains(c);
    let (first, rest) = typed.trim().split_once(is_a_break)?;
    let rest = Some(rest.trim_start_matches(is_a_break)).filter(|rest| !rest.is_empty())?;
    match first.to_lowercase().as_str() {
        "n" => Some(rest),
        // In `no more tests` it is part of the sentence.
        "no" if !["problem", "worries"]
            .iter()
            .any(|word| rest.starts_with(word)) =>
        {
            Some(typed.trim())
        }
        _ => None,
    }
}

/// The answer that a word stands for.
pub fn answer(typed: &str, can_remember: bool) -> Option<Answer> {
    match typed
        .trim()
        .trim_end_matches(['.', '!'])
        .to_lowercase()
        .as_str()
    {
        "y" | "yes" => Some(Answer::Yes),
        "a" | "always" if can_remember => Some(Answer::Always),
        "n" | "no" => Some(Answer::No),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_no_may_go_on_and_nothing_else_does() {
        for (typed, expected) in [
            ("No.", (Some(Answer::No), None)),
            (" Y ", (Some(Answer::Yes), None)),
            ("n use pnpm", (None, Some("use pnpm"))),
            ("No, use pnpm", (None, Some("No, use pnpm"))),
            ("no problem, go ahead", (None, None)),
            ("yes, but first test", (None, None)),
            ("now what", (None, None)),
        ] {
            assert_eq!((answer(typed, true), instead(typed)), expected, "{typed}");
        }
    }
}
