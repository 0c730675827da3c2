//! git, whose options matter as much as its subcommand.

use super::{Call, readers};
use crate::act::{Act, Arg};
use crate::places::among;

const READERS: &str = "status diff log show blame annotate rev-parse rev-list ls-files ls-tree cat-file describe shortlog grep \
    merge-base show-ref show-branch for-each-ref check-ignore check-attr name-rev count-objects diff-tree diff-index diff-files \
    whatchanged cherry range-diff version";
const LIST_OPTIONS: &str =
    "-a -r -v -vv -l -n -av -avv --all --remotes --verbose --list --show-current --no-color";
const FILTER_OPTIONS: &str =
    "--contains --no-contains --merged --no-merged --points-at --sort --format";

/// The subcommands for which [`discards`] can hold.
pub const MAY_DISCARD: &str = "reset clean checkout restore switch stash branch push worktree reflog gc prune rm update-ref \
    filter-branch filter-repo";

pub fn check(call: &mut Call) -> bool {
    if call.name != "git" {
        return false;
    }
    call.needs_known_args();
    let (mut rest, directories) = (call.args, call.walker.scope.directories.clone());
    while let Some((option, after)) = rest
        .split_first()
        .filter(|(option, _)| option.text.starts_with('-'))
    {
        rest = match (option.text.as_str(), after) {
            ("--no-pager" | "-P" | "--no-optional-locks", _) => after,
            ("-C", [directory, after @ ..]) => {
                call.walker.scope.directories = call.walker.paths(directory);
                after
            }
            ("-c" | "--git-dir" | "--work-tree", [_, after @ ..]) | (_, after) => {
                call.does("take an option that can change what it runs");
                after
            }
        };
    }
    if let Some((subcommand, args)) = rest.split_first() {
        call.args = args;
        if discards(call, &subcommand.text) {
            call.acts
                .push(Act::Discard(format!("git {}", subcommand.text)));
        }
        if !only_reads(call, &subcommand.text) {
            call.acts.push(Act::Run(format!(
                "runs git {}, which can change something",
                subcommand.text
            )));
        }
    }
    call.walker.scope.directories = directories;
    true
}

/// Whether it throws away changes that are not committed, or the last name of some commits.
fn discards(call: &Call, subcommand: &str) -> bool {
    let (operands, is_forced) = (call.operands(""), call.has("f", "force"));
    let first = operands.first().map(|arg| arg.text.as_str());
    // An argument that cannot be known may be any option.
    let is_unclear =
        among(subcommand, "reset checkout switch") && !call.args.iter().all(|arg| arg.known);
    is_unclear
        || match subcommand {
            "reset" => call.has("", "hard"),
            "clean" => !call.has("n", "dry-run"),
            "checkout" => {
                let names = call.operands("-b -B --orphan");
                let is_a_file = |arg: &&Arg| {
                    arg.text.contains('*') || call.paths(arg).iter().any(|path| path.exists())
                };
                is_forced
                    || call.has("B", "")
                    || call.args.iter().any(|arg| arg.text == "--")
                    || names.iter().any(is_a_file)
            }
            "restore" => !call.has("S", "staged") || call.has("W", "worktree"),
            "switch" => call.has("fC", "force force-create discard-changes"),
            "stash" => matches!(first, Some("drop" | "clear")),
            "branch" => call.has("DMf", "force"),
            "push" => {
                call.has("fd", "force force-with-lease delete mirror prune")
                    || operands.iter().any(|arg| arg.text.starts_with(['+', ':']))
            }
            "worktree" => first == Some("remove") && is_forced,
            "reflog" => matches!(first, Some("expire" | "delete" | "drop")),
            "gc" => call.has("", "prune"),
            "rm" => is_forced && !call.has("", "cached"),
            "update-ref" => call.has("d", ""),
            other => among(other, "prune filter-branch filter-repo"),
        }
}

fn only_reads(call: &mut Call, subcommand: &str) -> bool {
    let first = call.args.first().map(|arg| arg.text.as_str());
    let is_exactly = |option: &str| call.args.iter().any(|arg| among(&arg.text, option));
    let lists = match subcommand {
        _ if among(subcommand, READERS) => true,
        "branch" | "tag" => {
            let is_listing = |arg: &Arg| {
                let option = arg.text.split('=').next().unwrap_or_default();
                !option.starts_with('-')
                    || among(option, LIST_OPTIONS)
                    || among(option, FILTER_OPTIONS)
            };
            call.args.iter().all(is_listing)
                && (call.operands(FILTER_OPTIONS).is_empty() || is_exactly("-l --list"))
        }
        "remote" => call
            .operands("")
            .first()
            .is_none_or(|action| action.text == "get-url"),
        "stash" => matches!(first, Some("list" | "show")),
        "worktree" => first == Some("list"),
        "submodule" => first == Some("status"),
        "reflog" => first.is_none_or(|first| first == "show" || first.starts_with('-')),
        "config" => {
            let changes = call.has(
                "e",
                "unset unset-all add edit replace-all rename-section remove-section",
            ) || first == Some("edit");
            let reads = call.operands("").len() <= 1
                || matches!(first, Some("get" | "list"))
                || is_exactly("--get --get-all --get-regexp");
            if changes || !reads {
                call.writes(&Arg::known(if is_exactly("--global") {
                    call.walker
                        .setting
                        .home
                        .join(".gitconfig")
                        .display()
                        .to_string()
                } else {
                    ".git/config".into()
                }));
            }
            reads && !changes
        }
        _ => false,
    };
    if !lists {
        return false;
    }
    if !among(
        subcommand,
        "status ls-files ls-tree check-ignore check-attr",
    ) {
        for Arg { text, .. } in call.operands("") {
            // As in HEAD:path.
            text.split(':').for_each(|part| call.may_read(part));
        }
        call.may_read_in_options();
    }
    let shows_patches =
        among(subcommand, "log stash reflog whatchanged") && call.has("puLU", "patch unified");
    if shows_patches
        || among(
            subcommand,
            "diff show blame annotate grep cat-file diff-tree diff-index diff-files range-diff",
        )
    {
        let project = call.walker.setting.project.clone();
        call.acts.extend(
            call.paths(&Arg::known("."))
                .into_iter()
                .chain(project)
                .map(Act::Search),
        );
    }
    if call.has("", "no-index untracked") && among(subcommand, "diff grep") {
        readers::searched(call, Vec::new(), true, |_| true);
        call.operands("")
            .into_iter()
            .for_each(|operand| drop(readers::searched(call, vec![operand], true, |_| true)));
    }
    let is_whole_option = |option: &str| {
        call.args
            .iter()
            .any(|arg| arg.text.split('=').next() == Some(option))
    };
    let runs_or_writes = call.has(
        if subcommand == "grep" { "O" } else { "" },
        "output ext-diff open-files-in-pager help show-signature",
    ) || ["--textconv", "--filters"].into_iter().any(is_whole_option);
    !runs_or_writes
}
