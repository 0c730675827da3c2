//! Programs that read files, and the options that make them do more.

use wildmatch::WildMatch;

use super::{Call, scripts};
use crate::act::{Act, Arg};
use crate::places::among;
use crate::{glob, resolve};

const PLAIN: &str = "cat head tail nl tac rev cut paste join column comm cmp fold fmt expand od hexdump strings base64 \
    md5sum sha1sum sha256sum sha512sum cksum zcat";
const GREP_VALUES: &str = "-e -f -m -A -B -C --regexp --file --include --exclude --exclude-dir";
const RG_VALUES: &str = "-e -f -m -A -B -C -g -t -T -r -M --regexp --file --glob --type --type-not --max-count --max-depth --replace";

pub fn check(call: &mut Call) -> bool {
    let (files, only_reads) = match call.name {
        _ if call.is(PLAIN) => (call.operands(""), true),
        "file" => (call.operands(""), !call.has("Cz", "compile uncompress")),
        "sort" => (
            call.operands(""),
            !call.has(
                "oT",
                "output compress-program temporary-directory files0-from",
            ),
        ),
        // A second operand is where these write.
        "uniq" | "xxd" => {
            let files = call.operands(if call.name == "uniq" {
                "-f -s -w"
            } else {
                "-l -s -c -g"
            });
            files.iter().skip(1).for_each(|file| call.writes(file));
            (files.iter().copied().take(1).collect(), files.len() <= 1)
        }
        "diff" => (searched(call, call.operands(""), true, |_| true), true),
        "grep" | "egrep" | "fgrep" => (grep(call), true),
        "rg" => (ripgrep(call), !call.has("", "pre hostname-bin")),
        "jq" => (after_filter(call), true),
        "sed" => {
            let (programs, files) = sed_scripts(call);
            if call.has("i", "in-place") {
                for file in &files {
                    call.writes(file);
                }
            }
            (
                files,
                !call.has("ifl", "in-place file line-length")
                    && !programs.is_empty()
                    && programs
                        .iter()
                        .all(|program| scripts::sed_only_prints(program)),
            )
        }
        "awk" | "gawk" | "mawk" => {
            let has_odd_option = call.args.iter().any(|arg| {
                arg.text.starts_with('-')
                    && !arg.text.starts_with("-F")
                    && !arg.text.starts_with("-v")
            });
            let operands = call.operands("-F -v");
            let is_plain = operands
                .first()
                .is_some_and(|program| scripts::awk_only_prints(&program.text));
            (
                operands.into_iter().skip(1).collect(),
                is_plain && !has_odd_option,
            )
        }
        "find" => (Vec::new(), find(call)),
        "fd" | "fdfind" => (Vec::new(), !call.has("xX", "exec exec-batch")),
        _ => return false,
    };
    for file in files {
        call.reads(file);
    }
    call.may_read_in_options();
    call.needs_known_args();
    if !only_reads {
        call.does("write or run something");
    }
    true
}

/// The files of jq. Its filter is the first operand, unless that is in a file.
fn after_filter<'a>(call: &Call<'a, '_>) -> Vec<&'a Arg> {
    let has_filter = !call.has("f", "from-file");
    call.operands("")
        .into_iter()
        .skip(usize::from(has_filter))
        .collect()
}

/// The scripts of sed, and its files. There are no scripts if they are given in a way that is not understood.
fn sed_scripts<'a>(call: &Call<'a, '_>) -> (Vec<&'a str>, Vec<&'a Arg>) {
    // A cluster such as `-ne` takes the next argument too.
    let mut options = "--expression".to_owned();
    for text in call.args.iter().map(|arg| arg.text.as_str()) {
        match (
            text.strip_prefix("--"),
            text.strip_prefix('-')
                .and_then(|cluster| cluster.split_once('e')),
        ) {
            (Some(long), _)
                if long.starts_with('e') && long.split('=').next() != Some("expression") =>
            {
                return (Vec::new(), call.operands(""));
            }
            (None, Some((before, ""))) if before.chars().all(char::is_alphabetic) => {
                options += &format!(" {text}");
            }
            (None, Some(_)) => return (Vec::new(), call.operands("")),
            _ => {}
        }
    }
    let (mut scripts, mut files) = (call.values(&options), call.operands(&options));
    if scripts.is_empty() && !files.is_empty() {
        scripts.push(&files.remove(0).text);
    }
    (scripts, files)
}

fn after_pattern<'a>(call: &mut Call<'a, '_>, with_value: &str) -> Vec<&'a Arg> {
    call.values("-f --file")
        .into_iter()
        .for_each(|file| call.reads(&Arg::known(file)));
    let has_pattern =
        !call.has("ef", "regexp file") && !call.args.iter().any(|arg| arg.text == "--files");
    call.operands(with_value)
        .into_iter()
        .skip(usize::from(has_pattern))
        .collect()
}

fn grep<'a>(call: &mut Call<'a, '_>) -> Vec<&'a Arg> {
    let files = after_pattern(call, GREP_VALUES);
    let (included, excluded) = (call.values("--include"), call.values("--exclude"));
    let recurses = call.has("rRd", "recursive dereference-recursive directories");
    searched(call, files, recurses, |name| {
        (included.is_empty() || any_matches(&included, name)) && !any_matches(&excluded, name)
    })
}

fn ripgrep<'a>(call: &mut Call<'a, '_>) -> Vec<&'a Arg> {
    let files = after_pattern(call, RG_VALUES);
    if call.args.iter().any(|arg| arg.text == "--files") {
        return Vec::new();
    }
    let sees_hidden = call.has(".u", "hidden unrestricted");
    let globs = call.values("-g --glob --iglob");
    searched(call, files, true, |name| {
        sees_hidden || !name.starts_with('.') || any_matches(&globs, name)
    })
}

fn any_matches(patterns: &[&str], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| WildMatch::new(pattern).matches(name))
}

/// Notes the masked files that a search of directories would read. With no file, that is `.`.
pub fn searched<'a>(
    call: &mut Call,
    files: Vec<&'a Arg>,
    recurses: bool,
    is_read: impl Fn(&str) -> bool,
) -> Vec<&'a Arg> {
    let here = Arg::known(".");
    let roots = if files.is_empty() {
        vec![&here]
    } else {
        files.clone()
    };
    let directories: Vec<_> = roots
        .iter()
        .flat_map(|root| call.paths(root))
        .map(|path| resolve(&path))
        .collect();
    for directory in directories
        .into_iter()
        .filter(|path| recurses && path.is_dir())
    {
        let masked = call
            .walker
            .places
            .masked_below(&directory)
            .filter(|_| is_read(".hidden") || !call.walker.places.is_workspace(&directory));
        let masked = masked
            .cloned()
            .or_else(|| glob::find_masked(&directory, &is_read));
        call.acts.push(Act::Search(directory.clone()));
        call.acts.extend(
            masked
                .map(Act::Meet)
                .into_iter()
                .chain([Act::Read(directory)]),
        );
    }
    files
}

/// Whether it only lists.
fn find(call: &mut Call) -> bool {
    let mut only_lists = true;
    for (index, arg) in call.args.iter().enumerate() {
        let rest = &call.args[index + 1..];
        if among(&arg.text, "-exec -execdir -ok -okdir") {
            let command = rest.iter().take_while(|word| !among(&word.text, "; +"));
            let command: Vec<Arg> = command
                .map(|word| {
                    if word.text == "{}" {
                        Arg::unknown()
                    } else {
                        word.clone()
                    }
                })
                .collect();
            call.walker.command(&command);
        } else if among(&arg.text, "-fprint -fprint0 -fprintf -fls") {
            rest.iter().take(1).for_each(|file| call.writes(file));
        } else if arg.text != "-delete" {
            continue;
        }
        only_lists = false;
    }
    only_lists
}
