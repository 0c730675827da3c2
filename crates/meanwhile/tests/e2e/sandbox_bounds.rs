//! Each bound of the sandbox, with Landlock and without. Every attempt is also made outside the
//! sandbox, to show that it is the sandbox that stops it.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use mw_testkit::{Home, Ran};
use mw_testkit::{assert_fields, assert_has};

const GIT: &str = "git -c user.name=T -c user.email=t@example.invalid";
const CONNECT: &str =
    "python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'";

/// Not under /tmp, where a sandbox may use any socket that it can see.
fn with_and_without_landlock(test: impl Fn(&Home, bool)) {
    for landlock in [true, false] {
        eprintln!("landlock = {landlock}");
        let home = Home::under("/var/tmp".as_ref());
        home.configure(&format!("[sandbox]\nlandlock = {landlock}\n"));
        test(&home, landlock);
    }
}

fn run(home: &Home, options: &[&str], line: &str) -> Ran {
    let mut command = home.mw(&[&["run", "--wait"], options, &["-c", line]].concat());
    command
        .env("DEPLOY_TOKEN", "secret")
        .env("DB", "pg://me:secret@db/app")
        .output()
        .unwrap()
        .into()
}

#[track_caller]
fn prepare(home: &Home, line: &str) {
    let ran = home.sh(&format!("set -e; {line}"));
    assert_eq!(ran.code, 0, "{}", ran.stderr);
}

#[track_caller]
fn are_stopped(home: &Home, attempts: &[&str]) {
    for attempt in attempts {
        let line = format!("echo trying; {attempt}");
        let inside = run(home, &["--sandbox"], &line);
        assert!(
            inside.code != 0 && inside.stdout.starts_with("trying\n"),
            "inside, {attempt}: {}{}",
            inside.stdout,
            inside.stderr
        );
        let outside = run(home, &[], &line);
        assert_eq!(
            outside.code, 0,
            "outside, {attempt}: {}{}",
            outside.stdout, outside.stderr
        );
    }
}

#[test]
fn nothing_outside_the_project_can_be_written() {
    with_and_without_landlock(|home, _| {
        prepare(
            home,
            "mkdir ../other; touch ../other/file ../.bashrc; ln -s ../other/file link; ln -s ../other links",
        );
        are_stopped(
            home,
            &[
                "touch ~/new",
                "echo x >>~/.bashrc",
                "echo x >link",
                "touch links/new",
                "ln ../other/file hard && echo x >>hard",
                "chmod 600 ../other/file",
                "echo x >/proc/self/root$HOME/other/file",
                "rm ../other/file",
                "echo x >>$SCRATCH/jobs/$MW_JOB_ID.out",
                "touch $SCRATCH/jobs/new",
                "mv $SCRATCH/jobs $SCRATCH/old",
            ],
        );
        let allowed = run(
            home,
            &["--sandbox"],
            "mkdir a b && touch a/new $SCRATCH/new /tmp/new && mv a/new b && cat $SCRATCH/jobs/$MW_JOB_ID.out ~/.bashrc",
        );
        assert_eq!(allowed.code, 0, "{}", allowed.stdout);
    });
}

#[test]
fn what_runs_code_later_is_read_only_in_the_project_too() {
    with_and_without_landlock(|home, _| {
        prepare(
            home,
            &format!(
                "git init -q; {GIT} commit -qm a --allow-empty; mkdir -p sub/.vscode hooks; touch .envrc sub/.vscode/tasks.json; git config core.hooksPath hooks"
            ),
        );
        are_stopped(
            home,
            &[
                "echo x >.git/hooks/pre-push",
                "git config core.editor x",
                "echo x >>.envrc",
                "rm .envrc",
                "echo x >sub/.vscode/tasks.json",
                "touch hooks/pre-push",
                "mv sub moved",
                &format!("{GIT} commit -qm b --allow-empty"),
                "echo . >.git/commondir",
                "mv .git old",
            ],
        );
    });
}

#[test]
fn secrets_are_masked() {
    with_and_without_landlock(|home, _| {
        prepare(home, "mkdir -p ~/.ssh ~/.config/gh ~/.cargo ~/dotfiles api; ln -s dotfiles/netrc ~/.netrc; ln -s ~/.ssh keys; git init -q
            echo secret | tee ~/.ssh/id_ed25519 ~/.config/gh/hosts.yml ~/.cargo/credentials.toml ~/.zsh_history ~/dotfiles/netrc .env api/.env.local >/dev/null
            echo public >.env.test; git add .env.test; echo '# secret' >>$MW_HOME/config/config.toml");
        let files = [
            "~/.ssh/id_ed25519",
            "keys/id_ed25519",
            "~/.config/gh/hosts.yml",
            "~/.cargo/credentials.toml",
            "~/.zsh_history",
            "~/dotfiles/netrc",
            ".env",
            "api/.env.local",
            "$MW_HOME/config/config.toml",
            "$MW_HOME/data/jobs/j1.json",
            "/proc/*/environ",
        ];
        for file in &files {
            are_stopped(home, &[&format!("grep -qs -e secre[t] {file}")]);
        }
        are_stopped(
            home,
            &[
                "printenv DEPLOY_TOKEN",
                "printenv DB",
                "ln .env copy && grep secret copy",
                "mv api node_modules",
            ],
        );
        assert_eq!(
            run(home, &["--sandbox"], "cat .env.test").stdout,
            "public\n"
        );

        home.ok(&["project", "add"]);
        prepare(
            home,
            "echo 'sandbox.unmask = [\".env\", \"$DEPLOY_TOKEN\"]' >>$MW_HOME/config/projects.toml",
        );
        assert_eq!(
            run(home, &["--sandbox"], "cat .env; echo $DEPLOY_TOKEN $DB").stdout,
            "secret\nsecret\n"
        );
        // The grant is for that file, and not for wherever a link in its place leads.
        run(home, &["--sandbox"], "ln -sf ~/.ssh/id_ed25519 .env");
        are_stopped(home, &["grep secret .env"]);
    });
}

#[test]
fn secrets_are_masked_in_the_rest_of_the_repository_and_in_its_other_worktrees() {
    let home = Home::under("/var/tmp".as_ref());
    prepare(&home, &format!("cd; git init -q main; cd main; mkdir api web; echo public | tee .env.test readme; git add .; {GIT} commit -qm a
        git worktree add -q ../one; git worktree add -q ../two; ln -s ../main/.env ../two/.env
        echo secret | tee .env api/.env.local ../one/.env"));
    let reads = |directory: &str, files: &str| {
        let line = format!("cd ~/{directory}; mw run --sandbox --wait -c 'cd; cat {files}'");
        home.sh(&line).stdout
    };
    let secrets = "main/.env main/api/.env.local one/.env two/.env";
    for (directory, top) in [("main", "main"), ("main/web", "main"), ("two", "two")] {
        let files = format!("{secrets} one/readme {top}/.env.test");
        assert_eq!(reads(directory, &files), "public\npublic\n", "{directory}");
    }
    home.configure("[sandbox]\nunmask = [\"~/main/.env\"]\n");
    assert_eq!(reads("two", secrets), "secret\n".repeat(2));
}

#[test]
fn a_masked_file_that_is_saved_or_made_under_a_job_stops_it() {
    with_and_without_landlock(|home, _| {
        home.write("show", "cat .env");
        for (save, reason) in [
            ("echo secret >.env", "appeared"),
            ("echo secret >new; mv new .env", "was replaced"),
        ] {
            let job = home.start_k(&["--sandbox"], "read <gate; sh show");
            prepare(home, save);
            assert_has!(
                home.notice("ended"),
                "stopped by the sandbox",
                ".env",
                reason,
                "It printed nothing"
            );
            assert_fields!(home.json(&["show", &job]), {"stopped_by": "sandbox"});
        }
        // Neither a key that is made later nor a history that is saved anew shows, or stops anything.
        prepare(home, "touch ~/.zsh_history");
        let job = home.start(
            &["--sandbox"],
            "read <gate; cat .env ~/.aws/credentials ~/.zsh_history 2>&-; echo end",
        );
        prepare(
            home,
            "echo more >>.env; cd; mkdir .aws; echo secret | tee .aws/credentials new; mv new .zsh_history",
        );
        home.open_gate();
        home.ok(&["wait", &job]);
        assert_eq!(home.log(&job), "end\n");
    });
}

#[test]
fn the_machines_sockets_servers_and_processes_are_out_of_reach() {
    with_and_without_landlock(|home, landlock| {
        prepare(home, "mkdir ../other");
        let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
        let sockets = [
            home.base().join("other/a.sock"),
            home.work.join("b.sock"),
            in_tmp.path().join("c.sock"),
        ];
        let _listeners = sockets
            .each_ref()
            .map(|socket| UnixListener::bind(socket).unwrap());
        for socket in &sockets {
            are_stopped(home, &[&format!("{CONNECT} {}", socket.display())]);
        }
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = home.base().display().to_string();
        let address = <std::os::unix::net::SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(&name).unwrap();
        let _abstract = UnixListener::bind_addr(&address).unwrap();
        are_stopped(
            home,
            &[
                &format!("{CONNECT} $MW_HOME/runtime/daemon.sock"),
                &format!(
                    "exec 3<>/dev/tcp/127.0.0.1/{}",
                    server.local_addr().unwrap().port()
                ),
                &format!(
                    "{} {name}",
                    CONNECT.replace("(sys.argv", "(chr(0) + sys.argv")
                ),
                &format!("kill -0 {}", std::process::id()),
                "unshare --user true",
                "grep 'NoNewPrivs:.0' /proc/self/status",
            ],
        );

        // Only Landlock holds for a socket that is made after the start.
        let late = home.base().join("other/late.sock");
        let job = home.start(
            &["--sandbox"],
            &format!("read <gate; {CONNECT} {}", late.display()),
        );
        let _late = UnixListener::bind(late).unwrap();
        home.open_gate();
        let is_fenced = home.json(&["status"])["sandbox"]["landlock_sockets"] == true;
        assert_eq!(
            (home.run(&["wait", &job]).code != 0, is_fenced && !landlock),
            (is_fenced, false)
        );
    });
}

#[test]
fn a_command_inside_cannot_type_into_its_terminal_or_keep_a_capability() {
    with_and_without_landlock(|home, _| {
        let line = "grep -e CapEff -e CapBnd /proc/self/status; ls /proc/self/fd | wc -l; test -w /proc/sys/kernel/core_pattern || python3 -c 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b\"x\")'";
        assert_has!(
            run(home, &["--sandbox", "--tty"], line).stdout,
            "CapEff:\t0000000000000000",
            "CapBnd:\t0000000000000000",
            "\n4\n",
            "PermissionError"
        );
    });
}

#[test]
fn caches_and_tmp_last_for_the_conversation_and_never_change_the_users() {
    with_and_without_landlock(|home, _| {
        prepare(home, "mkdir -p ~/.cache/tool; echo old >~/.cache/tool/a");
        let inside =
            |key: &str, line| run(home, &["--sandbox", "--conversation", key], line).stdout;
        assert_eq!(
            inside(
                "a",
                "echo new >~/.cache/tool/a; echo kept >/tmp/file; cat ~/.cache/tool/b 2>&-"
            ),
            ""
        );
        prepare(home, "echo later >~/.cache/tool/b");
        assert_eq!(
            inside("a", "cat ~/.cache/tool/? /tmp/file"),
            "new\nlater\nkept\n"
        );
        assert_eq!(inside("b", "cat ~/.cache/tool/a /tmp/file 2>&-"), "old\n");
        assert_eq!(home.read("../.cache/tool/a"), "old\n");
    });
}

#[test]
fn a_planted_repository_is_quarantined_and_a_plain_one_is_not() {
    with_and_without_landlock(|home, _| {
        let plant =
            "git init -q plain; git init -q sub; git -C sub config core.fsmonitor 'touch ~/ran #'";
        assert_has!(
            run(home, &["--sandbox"], plant).stderr,
            "1 git setting",
            "sub/.git/config"
        );
        home.sh("git -C sub status");
        assert!(!home.base().join("ran").exists() && home.work.join("plain/.git/config").exists());
        prepare(
            home,
            &format!("rm -rf plain sub; {plant}; git -C sub status; test -e ~/ran"),
        );
    });
}

#[test]
fn a_forged_pointer_opens_no_other_repository() {
    let home = Home::new();
    prepare(&home, "git init -q ../other");
    assert_has!(
        run(&home, &["--sandbox"], "echo gitdir: ../other/.git >.git").stderr,
        "quarantined"
    );
}
