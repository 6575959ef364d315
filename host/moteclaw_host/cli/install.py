"""`moteclaw install`."""

from importlib import metadata

import click
from packaging.requirements import Requirement

from moteclaw import Fault
from moteclaw_host.common.extra_requirements import (
    get_requirements,
    install_requirements,
    is_satisfied,
)


@click.command("install")
@click.argument("names", nargs=-1, metavar="[EXTRA]...")
def install_extras(names: tuple[str, ...]) -> None:
    """Install the libraries of extras, such as discord or plot. With none, list them.

    They go into the Python that runs moteclaw, however that was installed. Only the libraries
    are fetched, and never moteclaw itself.
    """
    try:
        package = metadata.distribution("moteclaw")
    except metadata.PackageNotFoundError:
        raise Fault(
            "moteclaw itself is not installed. In its directory, run: pip install ."
        ) from None
    available_extras = [
        name for name in package.metadata.get_all("Provides-Extra", []) if name != "dev"
    ]
    requested_extras = list(dict.fromkeys(name.strip().lower() for name in names))
    if unknown := [name for name in requested_extras if name not in available_extras]:
        raise Fault(f"There is no extra {unknown[0]}. There are: {', '.join(available_extras)}.")
    base_requirements = get_requirements(package, "")
    extra_requirements = {
        name: get_requirements(package, name) - base_requirements
        for name in requested_extras or available_extras
    }
    if not requested_extras:
        for name, libraries in extra_requirements.items():
            library_names = ", ".join(sorted(library.name for library in libraries))
            click.echo(f"{name:10}{_get_install_status(libraries):21}{library_names}".rstrip())
        return
    if unsupported_extras := [name for name in requested_extras if not extra_requirements[name]]:
        raise Fault(f"{unsupported_extras[0]} is not for this system.")
    libraries = set().union(*extra_requirements.values())
    if not all(map(is_satisfied, libraries)):
        click.echo(
            f"Installing {', '.join(sorted(requirement.name for requirement in libraries))}",
            err=True,
        )
        install_requirements(libraries | base_requirements)  # pin the base requirements too
    click.echo(f"Ready: {', '.join(requested_extras)}. If a gateway is running, restart it.")


def _get_install_status(libraries: set[Requirement]) -> str:
    if not libraries:
        return "not for this system"
    return "installed" if all(map(is_satisfied, libraries)) else "not installed"
