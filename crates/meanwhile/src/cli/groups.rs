//! The headings under which `mw --help` lists the commands.

use std::fmt::Write;

use clap::Command;

const GROUPS: [(&str, &str); 7] = [
    ("Run jobs", "run up down env restart stop clean hosts"),
    ("See what they do", "jobs show logs search timeline ui web"),
    ("Wait and be told", "wait watch notices notify"),
    (
        "Steer them",
        "limit queue start pause unpause signal send attach",
    ),
    (
        "Our agent",
        "ask init shell new history compact resume forget diff undo redo mode model models login logout project",
    ),
    ("Other agents", "setup mcp"),
    (
        "This installation",
        "doctor status paths config completions man daemon",
    ),
];

/// Gives the program a help that lists its commands in groups. clap itself has only one heading for them.
pub fn apply(program: Command) -> Command {
    let (heading, literal) = (
        program.get_styles().get_header(),
        program.get_styles().get_literal(),
    );
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        // Writing to a string cannot fail.
        let _ = writeln!(template, "\n{heading}{title}:{heading:#}");
        for name in names.split(' ') {
            let about = program
                .find_subcommand(name)
                .and_then(Command::get_about)
                .map(ToString::to_string);
            template += &format!(
                "  {literal}{name:11}{literal:#}  {}\n",
                about.unwrap_or_default()
            );
        }
    }
    template += &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    program.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let program = <crate::cli::Cli>::command();
        let shown = program
            .get_subcommands()
            .filter(|command| !command.is_hide_set());
        let mut commands: Vec<&str> = shown.map(Command::get_name).collect();
        let mut grouped: Vec<&str> = GROUPS
            .iter()
            .flat_map(|(_, names)| names.split(' '))
            .collect();
        commands.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(commands, grouped);
    }
}
