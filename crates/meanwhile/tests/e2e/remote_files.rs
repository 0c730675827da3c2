//! `--sync` and `--fetch` stay within their directories, whatever the names and links.

use mw_testkit::{Far, Home};

fn synced(home: &Home, line: &str) -> String {
    home.ok(&["run", "--wait", "--host", "big", "--sync", "-c", line])
}

fn shell(home: &Home, line: &str) {
    let ran = home.sh(line);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
}

#[test]
fn a_copy_follows_the_workspace_and_keeps_what_jobs_have_built() {
    let home = Home::new();
    let _far = Far::added_to(&home, &[]);
    shell(
        &home,
        r#"git init -q; rm gate; printf 'target\n*.log\n!kept.log\n' >.gitignore; mkdir -p target old/deep nested
        touch target/local a.log kept.log old/deep/file becomes-dir -- -rf '#hash' '$(x) *' $'new\nline' $'\xff'
        git -C nested init -q; touch nested/inner; printf '#!/bin/sh\necho runs' >tool; chmod +x tool; git add old"#,
    );
    let list = "find . -type f -printf '%P\\0' | LC_ALL=C sort -z | tr '\\0\\n\\377' ' _?'";
    assert_eq!(
        synced(&home, list),
        "#hash $(x) * -rf .gitignore becomes-dir kept.log nested/inner new_line old/deep/file tool ? "
    );
    assert_eq!(
        synced(
            &home,
            "mkdir target; touch target/built old/deep/result; ./tool"
        ),
        "runs\n"
    );

    shell(
        &home,
        r"rm -r old nested becomes-dir ./-rf '#hash' \$* new* $'\xff'; mkdir becomes-dir; touch becomes-dir/x",
    );
    assert_eq!(
        synced(&home, list),
        ".gitignore becomes-dir/x kept.log old/deep/result target/built tool "
    );
    assert_eq!(
        home.sh("cd becomes-dir; mw run --wait --host big --sync ls")
            .stdout,
        "x\n"
    );
}

#[test]
fn no_link_leads_a_copy_outside_on_either_side() {
    let home = Home::new();
    let far = Far::added_to(&home, &[]);
    far.home.write("gone", "theirs");
    far.home.write("stays", "theirs");
    shell(
        &home,
        "git init -q; mkdir dir tracked ../private; echo ours | tee dir/gone dir/stays tracked/key; echo secret >../private/key; git add tracked",
    );
    synced(&home, &format!("rm -r dir; ln -s {} dir", far.work()));

    shell(&home, "rm -r dir/gone tracked; ln -s ../private tracked");
    assert_eq!(
        synced(
            &home,
            "cat dir/stays; readlink tracked; grep -r secret . || echo none"
        ),
        "ours\n../private\nnone\n"
    );
    assert_eq!(
        far.home.read("gone") + &far.home.read("stays"),
        "theirstheirs"
    );

    synced(&home, &format!("rm -r dir; ln -s {} dir", far.work()));
    shell(&home, "rm dir/stays");
    synced(&home, "true");
    assert_eq!(far.home.read("stays"), "theirs");
}

#[test]
fn only_matching_files_come_back_and_only_into_the_directory() {
    let home = Home::new();
    let far = Far::added_to(&home, &[]);
    shell(&home, "git init -q; mkdir ../outside; ln -s ../outside out");
    let directory = far.home.work.join("it's a \\ $(dir)");
    std::fs::create_dir(&directory).unwrap();
    let line = "mkdir -p out/deep .git/hooks a/b; echo 1 >out/deep/result; ln -s /etc/passwd out/link; touch .git/hooks/x top.xml a/b/deep.xml other; exit 1";
    let job = home.finish(
        &[
            "--host",
            "big",
            "--cwd",
            directory.to_str().unwrap(),
            "--fetch",
            "out",
            "--fetch",
            "**/*.xml",
            "--fetch",
            ".git",
        ],
        line,
    );
    assert_eq!(job["notes"], serde_json::json!([]));
    let found = home
        .sh("find . ../outside -path ./.git -prune -o ! -type d ! -name gate -print | sort | xargs")
        .stdout;
    assert_eq!(found, "./a/b/deep.xml ./out/deep/result ./top.xml\n");
    assert!(!home.work.join(".git/hooks/x").exists());
    let again = |pattern| {
        home.finish(
            &[
                "--host",
                "big",
                "--cwd",
                directory.to_str().unwrap(),
                "--fetch",
                pattern,
            ],
            "true",
        )["notes"]
            .to_string()
    };
    assert_eq!(again("out"), "[]");
    assert!(again("uot").contains("nothing was fetched"));
    home.fails(
        &["run", "--host", "big", "--fetch", "../x", "true"],
        1,
        "below the job's directory",
    );
}

#[test]
fn a_job_cannot_turn_its_directory_into_a_link_to_fetch_through() {
    let home = Home::new();
    let far = Far::added_to(&home, &[]);
    far.home.write("key", "theirs");
    shell(&home, "git init -q; mkdir 'su[b]'; touch 'su[b]/a'");
    let run = |line: &str| {
        shell(
            &home,
            &format!("cd su*; mw run --wait --host big --sync --fetch '*' -c '{line}'"),
        );
    };
    run(&format!(
        "here=$PWD; cd ..; rm -r \"$here\"; ln -s {} \"$here\"",
        far.work()
    ));
    assert!(!home.work.join("su[b]/key").exists());
    run("echo made >result");
    assert_eq!(home.read("su[b]/result"), "made\n");
}
