"""`moteclaw deploy`."""

import sys
from pathlib import Path

import click

from moteclaw_host.cli import options, tools_check
from moteclaw_host.usb import deploy, link, ports, repl
from moteclaw_host.usb.maintenance import MaintenanceSession
lazy from moteclaw_host.cli import remote_update

_MQTT_PREFIX = "mqtt:"


@click.command("deploy")
@click.option("--port", help="The board's serial port, or mqtt:NAME for a board on the broker.")
@options.tools_option
@tools_check.no_check_option
@options.program_option
@click.option("--standard", is_flag=True, help="Remove your own program from the board.")
@options.serve_option
@options.yes_option
def deploy_code(
    port: str | None,
    tools: Path | None,
    no_check: bool,
    program: Path | None,
    standard: bool,
    serve_address: str | None,
    yes: bool,
) -> None:
    """Upload the files that have changed. The board keeps its settings and data."""
    if port and port.startswith(_MQTT_PREFIX):
        if program or standard:
            raise click.UsageError("--program and --standard need USB.")
        if sys.platform == "win32":
            raise click.ClickException("The broker's client needs WSL. Or use `moteclaw release`.")
        remote_update.update_boards(
            [port.removeprefix(_MQTT_PREFIX)], tools, no_check, serve_address
        )
        return
    if serve_address:
        raise click.UsageError("--serve needs --port mqtt:NAME.")
    user_files = deploy.build_user_files(tools, program)
    replaced_prefixes = ("user/",) * bool(tools) + (deploy.PROGRAM_FILE_NAME,) * standard
    with MaintenanceSession(ports.select_port(port)) as board:
        if tools and not no_check and (profile := repl.identify_board(board.transport)):
            tools_check.check_tools(user_files, profile, board.file_digests)
        changed = deploy.deploy_firmware(
            board, user_files, replaced_prefixes, options.create_confirm_callback(yes)
        )
        has_program = bool(program) or (
            deploy.PROGRAM_FILE_NAME in board.file_digests and not standard
        )
    summary = f"Changed {len(changed)} file{'s' * (len(changed) != 1)}."
    click.echo(summary if changed else "The board was up to date.")
    if not has_program:
        with link.connect(port, timeout_s=15) as board_link:
            status = board_link.request("status")
        hint = " Fix your tools and deploy them again."
        if reason := status.get("safe_mode"):
            raise click.ClickException(
                f"The board is in safe mode, so no rule runs: {reason}{hint * bool(tools)}"
            )
        if errors := status.get("module_errors"):
            raise click.ClickException(errors + hint)
