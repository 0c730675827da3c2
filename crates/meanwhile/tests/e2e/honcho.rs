//! Our reading of `.env` files and Procfiles, beside honcho's.

use mw_testkit::{Home, test_tool};

/// What each reads, or `nothing`, or `an error`. Without a third column, the two agree.
type Case<'a> = (&'a str, &'a str, Option<&'a str>);

fn compare(file: &str, cases: &[Case], [ours, theirs]: [&str; 2]) {
    let (home, python) = (Home::new(), test_tool("venv/bin/python"));
    for &(text, expected, by_honcho) in cases {
        home.write(file, text);
        let read = |line: &str| {
            let ran = home.sh(&format!(
                "set -o pipefail; python={}; {line}",
                python.display()
            ));
            if ran.code == 0 {
                ran.stdout
            } else {
                "an error".to_owned()
            }
        };
        assert_eq!(
            [read(ours), read(theirs)],
            [expected, by_honcho.unwrap_or(expected)],
            "{text:?}"
        );
    }
}

#[test]
fn env_files_are_read_as_honcho_does_unless_it_loses_text() {
    let print = r#"sh -c 'printf %s "${A-nothing}"'"#;
    let ours = format!(
        "mw run --wait --env-file .env -- {print} >/dev/null && mw logs --raw $(mw jobs | head -n 1 | cut -d ' ' -f 2)"
    );
    let cases = [
        ("  A = 1  # note\r\nB=2\r\n", "1", None),
        ("A=1\nA='été # ü'", "été # ü", None),
        (r#"A="a\n\"b\" $HOME""#, "a\n\"b\" $HOME", None),
        ("A=db://u:p@h:5/d?x=1&y=2", "db://u:p@h:5/d?x=1&y=2", None),
        ("\u{feff}A=1", "1", Some("nothing")),
        ("export A=1", "1", Some("nothing")),
        ("A=", "", Some("nothing")),
        ("A=two words", "two words", Some("twowords")),
        ("A=x#y", "x#y", Some("x")),
        (r"A=a\nb", r"a\nb", Some("anb")),
        (r"A='a\nb'", r"a\nb", Some("a\nb")),
        ("A=\"a\nb\"", "a\nb", Some("an error")),
        ("typo\nA=1", "an error", Some("1")),
    ];
    compare(
        ".env",
        &cases,
        [&ours, &format!("$python -m honcho run -- {print}")],
    );
}

#[test]
fn procfiles_are_read_as_honcho_does_unless_it_loses_a_line() {
    let print = |pairs: &str| {
        format!(
            r#"$python -c "import json, sys; from honcho import environ; print('|'.join(map('='.join, {pairs})) or 'nothing', end='')""#
        )
    };
    let ours = format!(
        "mw up --json | {}",
        print("((job['name'], job['command']) for job in json.load(sys.stdin))")
    );
    let cases = [
        (
            "# all\r\nweb:  echo a: é # c\r\n\r\nw-2:true\r\n",
            "web=echo a: é # c|w-2=true",
            None,
        ),
        ("web: true\nweb: true", "an error", None),
        ("\u{feff}web: true", "web=true", Some("nothing")),
        (" café : true", "café=true", Some("nothing")),
        ("typo\nweb: true", "an error", Some("web=true")),
    ];
    compare(
        "Procfile",
        &cases,
        [
            &ours,
            &print("environ.parse_procfile(open('Procfile').read()).processes.items()"),
        ],
    );
}
