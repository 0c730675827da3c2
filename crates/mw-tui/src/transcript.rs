//! What happens around the model's own words, as lines for a person.

use mw_client::print::Style;
use mw_protocol::agent::{
    Answer, CallResult, Event, Outcome, PlanStep, Reply, StepStatus, Thought, TranscriptEntry,
    Usage,
};
use mw_protocol::{State, words};
use mw_text::phrases;

const RESULT_LINES: usize = 4;
const DIFF_LINES: usize = 40;
const LINE_CHARS: usize = 200;
/// Stands before each line that a command printed.
pub const GUTTER: &str = "  │ ";

/// One line for a person. It holds no control character but tabs.
pub struct Line {
    pub style: Style,
    pub text: String,
    pub excess: Excess,
}

/// What a view does with a line that is too long for it.
#[derive(Clone, Copy)]
pub enum Excess {
    /// At spaces, for prose.
    Wrap,
    /// Leaves it to the terminal, so that it shows and is copied exactly as it is.
    Keep,
    Cut,
}

#[derive(Default)]
pub struct Transcript {
    /// No result or diff is shortened.
    in_full: bool,
    /// Job lines that were shown, and that their notices would repeat.
    told: Vec<String>,
    /// While a call has no result: the lines that must not come between it and its output.
    held: Option<Vec<Line>>,
    /// The last call as it was shown, which a question about it does not repeat.
    call: Option<(String, String)>,
    lines: Vec<Line>,
}

impl Transcript {
    pub fn new(in_full: bool) -> Self {
        Self {
            in_full,
            ..Self::default()
        }
    }

    pub fn lines(&mut self, event: &Event) -> Vec<Line> {
        match event {
            Event::Prompt {
                text, attachments, ..
            } => {
                self.prose(Style::Bold, ", ", text);
                for attached in attachments {
                    let kind = if attached.image.is_some() {
                        ", an image"
                    } else {
                        ""
                    };
                    self.prose(
                        Style::Dim,
                        "+ ",
                        &format!(
                            "{} ({}{kind})",
                            words::one_line(&attached.name),
                            words::size(attached.bytes)
                        ),
                    );
                }
            }
            Event::Wake { .. } => self.prose(
                Style::Cyan,
                "↻ ",
                "Started by a job notice, not by your input",
            ),
            Event::Notices { text, .. } if self.in_full => {
                self.add(Style::Cyan, "◆ ", "◆ ", text, Excess::Keep);
            }
            Event::Notices { summaries, .. } => {
                for summary in summaries {
                    if self.told.extract_if(.., |told| told == summary).count() == 0 {
                        self.prose(Style::Cyan, "◆ ", summary);
                    }
                }
            }
            Event::Reply(reply) => {
                if let Some(reasoning) = reasoning(reply).filter(|_| self.in_full) {
                    self.prose(Style::Dim, "∴ ", &reasoning);
                }
            }
            // Its result shows the steps.
            Event::Call { tool, .. } if tool == "plan" => {}
            Event::Call { tool, summary, .. } if tool == "shell" => {
                self.add(Style::Bold, "$ ", "  ", summary, Excess::Keep);
            }
            Event::Call { tool, summary, .. } => self.add(
                Style::Bold,
                "· ",
                "  ",
                &format!("{tool} {summary}"),
                Excess::Keep,
            ),
            Event::Question(question) => {
                self.prose(Style::Yellow, "? ", &question.text);
                // What is to be approved is shown whole, and once.
                let subject = &question.subject;
                if !self.call.take().is_some_and(|(tool, summary)| {
                    *subject == summary || *subject == format!("{tool} {summary}")
                }) {
                    self.add(Style::Bold, "    ", "    ", subject, Excess::Keep);
                }
                self.diff(question.diff.as_deref(), usize::MAX);
            }
            Event::Answer { answer, .. } => self.prose(
                Style::Dim,
                "  ",
                match answer {
                    Answer::Yes => "Allowed.",
                    Answer::Always => "Allowed, and remembered.",
                    Answer::No => "Refused.",
                    Answer::Expired => "Nobody answered, which counts as no.",
                },
            ),
            Event::Result(CallResult {
                plan: Some(steps), ..
            }) => self.plan(steps),
            Event::Result(result) if self.in_full => {
                self.add(Style::Dim, "  ", "  ", &result.text, Excess::Keep);
                self.diff(result.diff.as_deref(), usize::MAX);
            }
            Event::Result(result) => self.gist(result),
            Event::Summary { text, .. } if self.in_full => {
                self.add(Style::Dim, "≡ ", "  ", text, Excess::Keep);
            }
            Event::Summary { .. } => self.prose(
                Style::Dim,
                "≡ ",
                "The conversation so far was summarised, which frees the model's context",
            ),
            Event::Job {
                state,
                text,
                last_lines,
                ..
            } => {
                self.prose(
                    Style::of(*state),
                    &format!("{} ", phrases::mark(*state)),
                    text,
                );
                self.told.push(text.clone());
                if self.in_full {
                    self.add(Style::Dim, GUTTER, GUTTER, last_lines, Excess::Keep);
                }
            }
            Event::Note { text } => self.prose(Style::Yellow, "! ", text),
            Event::End {
                outcome,
                usage,
                context,
            } => self.end(
                outcome,
                Usage {
                    context: *context,
                    ..*usage
                },
            ),
        }
        // Anything that was printed since would stand between the call and its question.
        self.call = match event {
            Event::Call { tool, summary, .. } => Some((tool.clone(), summary.clone())),
            _ => None,
        };
        match (event, &mut self.held) {
            (Event::Call { tool, .. }, held) if tool == "shell" => *held = Some(Vec::new()),
            (
                Event::Job {
                    state: State::Running,
                    ..
                },
                Some(held),
            ) => held.append(&mut self.lines),
            (Event::Result(_) | Event::End { .. }, held) => {
                self.lines.extend(held.take().into_iter().flatten());
            }
            _ => {}
        }
        std::mem::take(&mut self.lines)
    }

    /// How it went, and the last of the output. The rest is advice for the model.
    fn gist(&mut self, result: &CallResult) {
        let text = &result.text;
        let first = text.lines().next().unwrap_or_default();
        if first
            .split_once('\t')
            .is_some_and(|(number, _)| number.parse::<usize>().is_ok())
        {
            return self.prose(
                Style::Dim,
                "  ",
                &words::count(
                    text.lines().filter(|line| line.contains('\t')).count(),
                    "line",
                ),
            );
        }
        let output: Vec<&str> = text
            .lines()
            .filter_map(|line| line.strip_prefix("| "))
            .collect();
        let (earlier, last) = output.split_at(output.len().saturating_sub(RESULT_LINES));
        let left_out =
            (!earlier.is_empty()).then(|| format!("… {}", words::count(earlier.len(), "line")));
        for line in left_out
            .into_iter()
            .chain(last.iter().map(|line| words::shorten(line, LINE_CHARS)))
        {
            self.add(Style::Dim, GUTTER, GUTTER, &(line + "\n"), Excess::Cut);
        }
        let first_sentence = first
            .split(". ")
            .next()
            .unwrap_or(first)
            .trim_end_matches('.');
        match result.job {
            Some(_) if first.starts_with("Started ") => {
                // A sandboxed job's ports get lines of their own.
                let is_sandboxed = text.lines().any(|line| line.starts_with("It is sandboxed"));
                let ports = text
                    .lines()
                    .filter(|_| !is_sandboxed)
                    .filter(|line| !line.starts_with('|'))
                    .find_map(|line| line.split_once(", listening on "));
                let ports = ports
                    .map(|(_, ports)| format!(", listening on {}", ports.trim_end_matches('.')))
                    .unwrap_or_default();
                self.prose(
                    Style::Green,
                    &format!("{} ", phrases::mark(State::Running)),
                    &format!("{first_sentence}{ports}"),
                );
            }
            // A move has a job line of its own, and a diff speaks for itself.
            Some(_) if first.starts_with("Moved ") => {}
            _ if ["Exit code 0.", "The tool's result:"].contains(&first)
                || result.diff.is_some() => {}
            _ if result.is_error => self.prose(Style::Red, "  ", first),
            _ => self.prose(Style::Dim, "  ", first_sentence),
        }
        for note in text
            .lines()
            .filter_map(|line| line.strip_prefix("Note: "))
            .filter(|note| !note.starts_with("it listens"))
        {
            self.prose(Style::Yellow, "  ", &capitalised(note));
        }
        self.diff(result.diff.as_deref(), DIFF_LINES);
    }

    fn plan(&mut self, steps: &[PlanStep]) {
        self.prose(Style::Bold, "· ", "plan");
        for PlanStep { step, status } in steps {
            let (style, mark) = match status {
                StepStatus::Done => (Style::Dim, "  [x] "),
                StepStatus::InProgress => (Style::Cyan, "  [>] "),
                StepStatus::Pending => (Style::Plain, "  [ ] "),
            };
            self.prose(style, mark, step);
        }
    }

    fn diff(&mut self, diff: Option<&str>, most: usize) {
        let diff = diff.unwrap_or_default().replace("\r\n", "\n");
        for line in diff.lines().take(most) {
            self.add(Style::of_diff(line), "    ", "", line, Excess::Keep);
        }
        if let Some(left_out @ 1..) = diff.lines().count().checked_sub(most) {
            self.prose(Style::Dim, "    … ", &words::count(left_out, "more line"));
        }
    }

    fn end(&mut self, outcome: &Outcome, usage: Usage) {
        if *outcome != Outcome::Done {
            self.prose(
                Style::Red,
                "✗ ",
                &capitalised(&phrases::turn_outcome(outcome)),
            );
        }
        if let Outcome::Failed(mw_protocol::Error {
            hint: Some(hint), ..
        }) = outcome
        {
            self.prose(Style::Cyan, "  hint: ", hint);
        }
        if usage != Usage::default() {
            let Usage {
                input_tokens,
                cached_tokens,
                output_tokens,
                cost_usd,
                context,
            } = usage;
            let mut footer =
                format!("{input_tokens} tokens in ({cached_tokens} cached), {output_tokens} out");
            footer.extend(context.map(|context| format!(" · context {}%", context.percent())));
            footer.extend(cost_usd.map(|cost| format!(" · {cost}")));
            self.prose(Style::Dim, "", &footer);
        }
    }

    fn prose(&mut self, style: Style, lead: &str, text: &str) {
        self.add(style, lead, "  ", text, Excess::Wrap);
    }

    fn add(&mut self, style: Style, first: &str, rest: &str, text: &str, excess: Excess) {
        let leads = std::iter::once(first).chain(std::iter::repeat(rest));
        let text = words::printable(text);
        self.lines
            .extend(leads.zip(text.lines()).map(|(lead, line)| Line {
                style,
                text: format!("{lead}{line}"),
                excess,
            }));
    }
}

/// Whether an entry can come while a reply streams, and does not break that reply off.
pub fn is_aside(entry: &TranscriptEntry) -> bool {
    entry.turn.is_none()
        || matches!(
            entry.event,
            Event::End {
                outcome: Outcome::Dropped { .. },
                ..
            }
        )
}

/// A reply's reasoning, as far as its provider has shown it.
pub fn reasoning(reply: &Reply) -> Option<String> {
    let texts = reply.thoughts.iter().filter_map(|thought| match thought {
        Thought::Text(text) => Some(text.as_str()),
        Thought::Signature(_) | Thought::Opaque(_) => None,
    });
    Some(
        texts
            .collect::<String>()
            .replace("**", "")
            .trim()
            .to_owned(),
    )
    .filter(|text| !text.is_empty())
}

/// The first line of some reasoning, which providers make its heading.
pub fn gist_of_reasoning(reasoning: &str) -> Line {
    let first = reasoning
        .trim()
        .lines()
        .next()
        .unwrap_or_default()
        .replace("**", "");
    Line {
        style: Style::Dim,
        text: format!("∴ {}", words::one_line(&words::shorten(&first, LINE_CHARS))),
        excess: Excess::Cut,
    }
}

/// Such as `step 2 of 4: run the tests`. None once all are done.
pub fn current_step(plan: &[PlanStep]) -> Option<String> {
    let first = |status| plan.iter().position(|step| step.status == status);
    let index = first(StepStatus::InProgress).or(first(StepStatus::Pending))?;
    Some(format!(
        "  step {} of {}: {}",
        index + 1,
        plan.len(),
        words::one_line(&plan[index].step)
    ))
}

pub fn capitalised(text: &str) -> String {
    text.chars()
        .take(1)
        .flat_map(char::to_uppercase)
        .chain(text.chars().skip(1))
        .collect()
}
