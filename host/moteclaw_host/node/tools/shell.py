"""The `exec` tool."""

from moteclaw import Tool, param
lazy from moteclaw_host.node.base.profile import Profile
lazy from moteclaw_host.node.workspace import processes


def create_tools(profile: Profile) -> list[Tool]:
    return [
        Tool(
            "exec",
            f"Run a shell command, {profile.settings['exec.timeout_s']} s at most",
            lambda **arguments: processes.run_command(profile, **arguments),
            param("command", str),
            param("working_dir", str, required=False),
        )
    ]
