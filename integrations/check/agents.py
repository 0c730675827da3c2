"""How to run each agent offline."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .window import Window


@dataclass(frozen=True)
class Agent:
    # As `mw setup` knows it.
    name: str
    # Writes its settings, given the model's URL.
    configure: Callable[[str], None]
    command: str
    # What its screen shows once it takes a prompt.
    ready: str
    # What it puts before the names of our tools.
    tool_prefix: str
    # Its own shell's tool, and the argument for the line.
    shell: tuple[str, str]
    resume: str = "--continue"
    clear: str = "/clear"
    summarise: str = "/compact"

    # Ends what outlives its windows, so that it reads its settings again.
    stop_server: str = "true"
    # Its shell runs the user's profile again, and its jobs lack what only that sets.
    hides_its_profile: bool = False
    # A session that its window has left goes on in the background, and plugins are not told.
    keeps_sessions_going: bool = False

    def tool(self, name: str) -> str:
        return self.tool_prefix + name

    def set_up(self, url: str) -> None:
        os.environ.update(VIRTUAL_ENV="/venv", SSH_AUTH_SOCK="/no-agent", EXCLUDED="yes")
        for profile in (".bashrc", ".bash_profile"):
            write(profile, "export OF_THE_PROFILE=yes\n")
        # A home below a repository would otherwise be part of that.
        for project in projects():
            subprocess.run(["git", "init", project], check=True, capture_output=True)
        self.configure(url)
        subprocess.run(["mw", "setup", self.name, "--yes"], check=True, capture_output=True)

    def open(self, resume: bool = False, directory: Path | None = None) -> Window:
        command = f"{self.command} {self.resume if resume else ''}"
        return Window(command, self.ready, directory or Path.cwd())


def projects() -> list[Path]:
    return [Path.home() / "project", Path.home() / "other"]


def write(name: str, content: object) -> None:
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def claude(url: str) -> None:
    key = "dummy-key-for-a-scripted-model"
    os.environ.update(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=key, DISABLE_AUTOUPDATER="1")
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [key[-20:]]},
        "projects": {str(path): {"hasTrustDialogAccepted": True} for path in projects()},
    }
    write(".claude.json", state)
    allowed = ["mcp__plugin_meanwhile_meanwhile", "Bash", "EnterWorktree"]
    write(".claude/settings.json", {"permissions": {"allow": allowed}})


def codex(url: str) -> None:
    write(
        ".codex/config.toml",
        'model = "scripted"\nmodel_provider = "m"\ncheck_for_update_on_startup = false\n'
        "analytics.enabled = false\nfeedback.enabled = false\n"
        'shell_environment_policy.exclude = ["EXCL*"]\n'
        f'[model_providers.m]\nname = "m"\nbase_url = "{url}/v1"\nenv_key = "DUMMY_KEY"\n'
        'wire_api = "responses"\n'
        '[mcp_servers.meanwhile]\ndefault_tools_approval_mode = "approve"\n'
        + "".join(f'[projects."{path}"]\ntrust_level = "trusted"\n' for path in projects()),
    )
    write("other/.codex/config.toml", 'shell_environment_policy.set.OF_THE_PROJECT = "yes"\n')


def pi(url: str) -> None:
    os.environ.update(PI_OFFLINE="1", PI_SKIP_VERSION_CHECK="1", PI_TELEMETRY="0")
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "dummy"}
    write(
        ".pi/agent/models.json", {"providers": {"m": {**provider, "models": [{"id": "scripted"}]}}}
    )
    write(".pi/agent/settings.json", {"compaction": {"keepRecentTokens": 1}})


def opencode(url: str) -> None:
    for feature in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"):
        os.environ[f"OPENCODE_DISABLE_{feature}"] = "1"
    os.environ.update(npm_config_offline="true")
    options = {"baseURL": f"{url}/v1", "apiKey": "dummy"}
    models: dict[str, object] = {"scripted": {}}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}
    write(".config/opencode/opencode.json", {"model": "m/scripted", "provider": {"m": provider}})


def gemini(url: str) -> None:
    os.environ.update(
        GOOGLE_GEMINI_BASE_URL=url, GEMINI_API_KEY="dummy", GEMINI_CLI_TRUST_WORKSPACE="true"
    )
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "mcpServers": {"meanwhile": {"trust": True}},
    }
    write(".gemini/settings.json", settings)
    rule = 'toolName = "run_shell_command"\ncommandPrefix = ["echo", "tail", "sh"]'
    write(".gemini/policies/check.toml", f'[[rule]]\n{rule}\ndecision = "allow"\npriority = 9\n')


AGENTS = {
    "claude": Agent(
        "claude",
        claude,
        # The whole path, so that no other copy can run.
        "/opt/claude/claude --permission-mode manual",
        "Claude Code",
        "mcp__plugin_meanwhile_meanwhile__",
        ("Bash", "command"),
        hides_its_profile=True,
    ),
    "codex": Agent(
        "codex",
        codex,
        "codex",
        "scripted",
        "",
        ("exec_command", "cmd"),
        resume="resume --last",
        stop_server="codex app-server daemon stop",
    ),
    "pi": Agent(
        "pi",
        pi,
        "pi --provider m --model scripted",
        "scripted",
        "mcp__meanwhile__",
        ("bash", "command"),
        clear="/new",
    ),
    "opencode": Agent(
        "opencode",
        opencode,
        "opencode",
        "scripted",
        "meanwhile_",
        ("bash", "command"),
        clear="/new",
        keeps_sessions_going=True,
    ),
    "opencode2": Agent(
        "opencode",
        opencode,
        "opencode",
        "scripted",
        "meanwhile_",
        ("shell", "command"),
        clear="/new",
        stop_server="opencode service stop",
        keeps_sessions_going=True,
    ),
    "gemini": Agent(
        "gemini",
        gemini,
        "gemini --model gemini-2.5-flash",
        "Type your message",
        "mcp_meanwhile_",
        ("run_shell_command", "command"),
        resume="--resume latest",
        summarise="/compress",
    ),
}
