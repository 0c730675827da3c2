//! The `,` prompt, in each real shell.

use mw_testkit::assert_has;
use mw_testkit::{Agent, FULL, Terminal};
use serde_json::json;

/// A shell with a prompt theme, a banner, a hostile alias and a hook of its own.
struct Shell {
    terminal: Terminal,
    agent: Agent,
    status: &'static str,
}

const ZSH: &str = r#"PS1=$'theme\nready> '; echo banner; alias ls=false; HISTSIZE=99
precmd() { echo $? >>~/hook; }
"#;
const BASH: &str = r#"PS1='theme\nready> '; echo banner; alias ls=false
PROMPT_COMMAND='echo $? >>~/hook'
"#;
const FISH: &str = r#"function fish_prompt; printf 'theme\nready> '; end; set fish_greeting banner; alias ls=false
function hook --on-event fish_prompt; echo $status >>~/hook; end
"#;
const ZSH_ADDITIONS: &str = "source /usr/share/zsh-autosuggestions/zsh-autosuggestions.zsh &&
source /usr/share/zsh-syntax-highlighting/zsh-syntax-highlighting.zsh || exit\n";

impl Shell {
    fn open(name: &str, before: &str, after: &str) -> Self {
        let agent = Agent::new(FULL);
        let (file, rc, load, status) = match name {
            "zsh" => ("../.zshrc", ZSH, "eval \"$(mw init zsh)\"\n", "$?"),
            "bash" => ("../.bashrc", BASH, "eval \"$(mw init bash)\"\n", "$?"),
            _ => (
                "../.config/fish/config.fish",
                FISH,
                "mw init fish | source\n",
                "$status",
            ),
        };
        agent.home.write(file, &[rc, before, load, after].concat());
        // Without this, fish begins to read every manual page in the background.
        agent
            .home
            .write("../.local/share/fish/generated_completions/none", "");
        let terminal = Terminal::open(
            &agent.home,
            &format!("SHELL=$(command -v {name}) exec {name}"),
        );
        let mut shell = Self {
            agent,
            terminal,
            status,
        };
        shell.await_prompt();
        shell
    }

    fn prompts(screen: &str) -> usize {
        screen.matches("theme\n").count()
    }

    fn await_prompt(&mut self) -> String {
        self.terminal
            .await_screen("a prompt", |screen| screen.ends_with("ready>"))
    }

    /// Types a line, and returns the screen at the next prompt.
    #[track_caller]
    fn enter(&mut self, line: &str, meanwhile: impl FnOnce(&Agent, &mut Terminal)) -> String {
        let before = Self::prompts(&self.terminal.screen());
        self.terminal.type_in(&format!("{line}\r"));
        meanwhile(&self.agent, &mut self.terminal);
        self.terminal.await_screen("the next prompt", |screen| {
            Self::prompts(screen) > before && screen.ends_with("ready>")
        })
    }

    #[track_caller]
    fn run(&mut self, line: &str) -> String {
        self.enter(line, |_, _| {})
    }
}

fn takes_the_line_literally(mut shell: Shell) {
    shell.run("sh -c 'exit 7'");
    for prompt in [
        "what's *this* $(date)?",
        r#"a "b !! `touch x` \ # c; d > e"#,
    ] {
        let screen = shell.enter(&format!(", {prompt}"), |agent, _| {
            let exchange = agent.model.next();
            assert!(
                exchange.news().ends_with(&format!("\n\n{prompt}")),
                "{}",
                exchange.news()
            );
            assert_has!(
                exchange.news(),
                r#"Their last command: "sh -c 'exit 7'", exit status 7"#
            );
            assert_eq!(agent.home.sh("pgrep -f '[*]this[*] [$]'").stdout, "");
            exchange.say("An answer.");
        });
        assert_has!(screen, format!("ready> , {prompt}\nAn answer.\n"));
        // The line is the newest in history, as it was typed.
        shell.terminal.type_in("\x1b[A");
        shell.terminal.await_screen("the line again", |screen| {
            screen.ends_with(&format!("ready> , {prompt}"))
        });
        shell.terminal.type_in("\x1b[B");
        shell.await_prompt();
    }
    assert_has!(
        shell.run(&format!("echo was {}", shell.status)),
        "\nwas 7\n"
    );
    assert_has!(shell.agent.home.read("../hook"), "7\n7\n7\n0\n");

    shell.enter("\x1b[200~, two\rtouch lines\x1b[201~", |agent, _| {
        agent.model.next().call("shell", json!({"command": "ls"}));
        let exchange = agent.model.next();
        assert_has!(format!("{:?}", exchange.messages), r"two\ntouch lines");
        // The rc file has had no effect on the hidden shell, and the line none at all.
        assert_eq!(exchange.news(), "Exit code 0.\n| gate\n");
        exchange.say("Listed.");
    });
    assert_has!(shell.run(",mode"), "\nfull\n");
}

#[test]
fn zsh_takes_the_line_literally() {
    takes_the_line_literally(Shell::open("zsh", "", ""));
}

#[test]
fn zsh_does_so_beside_autosuggestions_and_highlighting_in_either_order() {
    takes_the_line_literally(Shell::open("zsh", ZSH_ADDITIONS, ""));
    takes_the_line_literally(Shell::open("zsh", "", ZSH_ADDITIONS));
}

#[test]
fn zsh_does_so_in_vi_mode_and_after_a_framework_has_taken_its_widget() {
    takes_the_line_literally(Shell::open(
        "zsh",
        "bindkey -v\n",
        "zle-line-finish() { : }; zle -N zle-line-finish\n",
    ));
}

#[test]
fn bash_takes_the_line_literally_in_vi_mode_too() {
    takes_the_line_literally(Shell::open("bash", "", ""));
    takes_the_line_literally(Shell::open("bash", "", "set -o vi\n"));
}

#[test]
fn a_debug_trap_in_bash_sees_the_users_command_first() {
    let trap = "trap 'echo \"$BASH_COMMAND\" >>~/work/trapped' DEBUG\n";
    for (before, after) in [(trap, ""), ("", trap)] {
        let mut shell = Shell::open("bash", before, after);
        shell.enter("echo mine", |_, _| {});
        let trapped = shell.agent.home.read("trapped");
        assert!(
            trapped.contains("\necho mine\n") && !trapped.contains("\n_mw_accept"),
            "{trapped}"
        );
    }
}

#[test]
fn enter_takes_fish_from_normal_mode_back_to_inserting() {
    let mut shell = Shell::open(
        "fish",
        "fish_vi_key_bindings; function fish_mode_prompt; end\n",
        "bind -M insert \\cg 'set fish_bind_mode default'\n",
    );
    shell.enter("true\x07", |_, _| {});
    assert_has!(
        shell.enter("echo mode=$fish_bind_mode", |_, _| {}),
        "\nmode=insert"
    );
}

#[test]
fn fish_takes_the_line_literally() {
    takes_the_line_literally(Shell::open("fish", "", ""));
}

#[test]
fn zsh_does_so_under_odd_options_and_beside_a_hook_that_fails() {
    let odd = "zle-line-finish() { false; }; zle -N zle-line-finish; setopt ksharrays nounset shglob ignorebraces errreturn\n";
    takes_the_line_literally(Shell::open("zsh", odd, ""));
}

#[test]
fn a_prompt_that_comes_back_or_is_pasted_below_a_command_does_not_run() {
    for name in ["zsh", "bash", "fish"] {
        let mut shell = Shell::open(name, "", "");
        shell.enter(", why $(touch ran)", |agent, _| {
            agent.model.next().say("Because.");
        });
        if name != "fish" {
            assert_has!(shell.run("!!"), "this was not sent");
        }
        assert_has!(
            shell.run("\x1b[200~echo fir''st\r, and $(touch ran)\x1b[201~"),
            "\nfirst\n"
        );
        assert!(
            !shell.agent.home.work.join("ran").exists() && shell.agent.model.is_idle(),
            "{name}"
        );
    }
}

#[test]
fn a_prompt_that_no_variable_could_carry_arrives_whole() {
    let prompt = format!("{} it's *long*", "😀".repeat(33_000));
    for name in ["zsh", "bash", "fish"] {
        let mut shell = Shell::open(name, "", "");
        shell.enter(", first", |agent, _| agent.model.next().say("Yes."));
        shell.terminal.paste(&format!(", {prompt}"));
        shell.terminal.type_in("\r");
        shell.terminal.read_until("Enter steers");
        let exchange = shell.agent.model.next();
        assert!(exchange.news().ends_with(&prompt), "{name}");
        assert_has!(format!("{:?}", exchange.messages), "Yes.");
    }
}

#[test]
fn the_shells_own_options_are_as_they_were_afterwards() {
    for (name, show) in [
        ("zsh", "{ setopt; alias }"),
        ("bash", "{ set -o; shopt; alias; }"),
    ] {
        let mut shell = Shell::open(name, "", "");
        shell.run(&format!("{show} >before"));
        shell.enter(", hi", |agent, _| agent.model.next().say("Hello."));
        shell.run(&format!("{show} >after"));
        assert_eq!(
            shell.agent.home.read("before"),
            shell.agent.home.read("after")
        );
    }
}

#[test]
fn a_moved_build_wakes_the_agent_and_the_next_prompt_tells_of_it() {
    for name in ["zsh", "bash", "fish"] {
        let mut shell = Shell::open(name, "", "");
        shell.enter(", build", |agent, terminal| {
            agent.model.next().call(
                "shell",
                json!({"command": "echo com''piling; read <gate; exit 2"}),
            );
            terminal.see("compiling");
            terminal.type_in("\x02");
            terminal.see("full rights");
            terminal.type_in("y\r");
            agent.model.next().say("It builds.");
        });
        shell.agent.home.open_gate();
        let woken = shell.agent.model.next();
        assert_has!(woken.news(), "j1 exited with code 2");
        woken.say("The build failed.\nIn detail.");
        mw_testkit::eventually("the wake turn to end", || {
            shell
                .agent
                .home
                .json(&["--conversation", "@c2", "history"])
                .to_string()
                .matches(r#""type":"end""#)
                .count()
                == 2
        });
        let told = shell.run("");
        assert_has!(
            told,
            "\n✗ j1 exited with code 2",
            "\n↻ A job woke the agent (`,` shows it): The build failed.\n"
        );
        assert_eq!(shell.run("").matches("woke").count(), 1);
        shell.enter(",", |_, terminal| {
            terminal.see_all(&["Esc leaves", "↻ Started by a job notice", "In detail."]);
            terminal.type_in("\x1b");
        });
    }
}

#[test]
fn a_prompt_with_nothing_to_say_starts_no_process() {
    for name in ["zsh", "bash", "fish"] {
        let mut shell = Shell::open(name, "", "");
        // What has been seen needs no line.
        shell.enter(", hi", |agent, _| agent.model.next().say("Hello."));
        shell.run("mw run --wait true");
        // Whatever a shell starts, it waits for, and the kernel then adds that child's page faults to it.
        let faults = |shell: &Shell| {
            mw_sys::process::stat(shell.terminal.child.id())
                .unwrap()
                .cminflt
        };
        let before = faults(&shell);
        shell.run("");
        shell.run("");
        assert_eq!(faults(&shell), before, "{name}");
        shell.run("true; /bin/true");
        assert!(faults(&shell) > before, "{name}");
    }
}

#[test]
fn a_waiting_question_and_a_dropped_prompt_each_get_a_line() {
    let mut shell = Shell::open("zsh", "", "");
    shell.run(",mode cautious");
    let screen = shell.enter(", link", |agent, terminal| {
        terminal.see("Enter steers");
        terminal.type_in("and then more\t");
        terminal.see("1 queued");
        agent
            .model
            .next()
            .call("shell", json!({"command": "ln -s a b"}));
        terminal.see("[n]o");
        terminal.type_in("\x04");
    });
    assert_has!(
        screen,
        "? The agent waits for your answer (`,` shows the question): ln -s a b"
    );
    assert_has!(
        shell.run("mw daemon restart"),
        "✗ the turn was cancelled",
        r#""and then more" did not run; send it again"#
    );
}

#[test]
fn the_view_can_be_suspended_and_brought_back() {
    for name in ["zsh", "bash", "fish"] {
        let mut shell = Shell::open(name, "", "");
        let mut unanswered = None;
        shell.run("stty -g >before");
        shell.enter(", hi", |agent, terminal| {
            unanswered = Some(agent.model.next());
            terminal.see("Enter steers");
            terminal.type_in("\x1a");
        });
        assert!(shell.terminal.modes().ends_with("true"), "{name}");
        shell.run("stty -g >after");
        assert_eq!(
            shell.agent.home.read("before"),
            shell.agent.home.read("after")
        );
        let screen = shell.enter("fg", |_, terminal| {
            terminal.see("Enter steers");
            unanswered.unwrap().say("Back again.");
        });
        assert_has!(screen, "Back again.");
    }
}

#[test]
fn the_agents_shell_can_be_stepped_into_and_keeps_what_was_done_there() {
    for name in ["zsh", "bash"] {
        let mut shell = Shell::open(name, "", "");
        let call = |shell: &mut Shell, line: &str| {
            let mut result = String::new();
            shell.enter(", go", |agent, _| {
                agent.model.next().call("shell", json!({"command": line}));
                let exchange = agent.model.next();
                result = exchange.news();
                exchange.say("Done.");
            });
            result
        };
        call(&mut shell, "mkdir sub; plain=41; greet() { echo hi $1; }");
        shell.enter(",shell", |_, terminal| {
            terminal.see("(agent)");
            terminal.type_in("greet $plain; cd sub; export B=2; bye() { echo bye; }; exit\r");
            terminal.see("hi 41");
        });
        let result = call(
            &mut shell,
            r#"basename "$PWD"; printenv B; bye; greet "a!b"; case $- in *[imH]*) echo $-; esac"#,
        );
        assert_eq!(
            result, "Exit code 0.\n| sub\n| 2\n| bye\n| hi a!b\n",
            "{name}"
        );
    }
}

#[test]
fn tab_completes_a_mention_and_the_model_commands_work_in_each_shell() {
    // Only bash completes after an apostrophe, which it takes for a quote.
    for (name, before, lead) in [
        ("bash", "", "what's in"),
        ("zsh", "autoload compinit; compinit -uD\n", "see"),
        ("fish", "", "see"),
    ] {
        let mut shell = Shell::open(name, "", before);
        shell.agent.home.write("src/my notes.md", "Buy milk.");
        shell.enter(&format!(", {lead} @src/my\t now"), |agent, _| {
            let exchange = agent.model.next();
            assert_has!(
                exchange.news(),
                "| Buy milk.",
                format!(r"{lead} @src/my\ notes.md ")
            );
            exchange.say("Milk.");
        });
        assert_has!(
            shell.run(",model scripted-mini"),
            "scripted-mini (openai-chat)"
        );
        assert_has!(
            shell.enter(",compact", |agent, _| agent.model.next().say("Notes.")),
            "was summarised"
        );
    }
}
