"""An interactive bash in tmux, so that the programs print what a person would see."""

from pathlib import Path

from check.window import tmux

from remote_check.rig import eventually

PATIENCE_SECONDS = 45
# The title counts the prompts and has the last status. It changes once the prompt is on the screen.
BASHRC = r"PS1='\w $ \[\e]2;$((++prompts)) $?\a\]'"


class Terminal:
    def __init__(self) -> None:
        (Path.home() / ".bashrc").write_text(BASHRC)
        # It is so high that nothing scrolls.
        size = ("-x", "120", "-y", "400")
        tmux("-f", "/dev/null", "new-session", "-d", *size, "-c", str(Path.home()), "exec bash")
        self.prompts = 0
        self.await_prompt()

    def screen(self) -> str:
        lines = tmux("capture-pane", "-pJ").rstrip().splitlines()
        return "".join(f"{line.rstrip()}\n" for line in lines)

    def directory(self) -> Path:
        return Path(tmux("display-message", "-p", "#{pane_current_path}").strip())

    def type(self, line: str) -> None:
        # In hexadecimal, since tmux would take a last semicolon for its own.
        tmux("send-keys", "-H", *(f"{byte:x}" for byte in f"{line}\r".encode()))

    def await_text(self, text: str) -> None:
        eventually(repr(text), lambda: text in self.screen(), PATIENCE_SECONDS)

    def await_prompt(self) -> int:
        """Waits for the next prompt, and returns the status of the command before it."""
        self.prompts += 1

        def title() -> list[str]:
            return tmux("display-message", "-p", "#{pane_title}").split()

        eventually("the prompt", lambda: title()[:1] == [str(self.prompts)], PATIENCE_SECONDS)
        return int(title()[1])

    def close(self) -> None:
        tmux("kill-server")
