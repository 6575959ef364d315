"""`moteclaw completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def print_completion_script(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    In ~/.bashrc, for example: eval "$(moteclaw completion bash)"
    """
    completion_class = get_completion_class(shell)
    assert completion_class
    click.echo(
        completion_class(context.find_root().command, {}, "moteclaw", "_MOTECLAW_COMPLETE").source()
    )
