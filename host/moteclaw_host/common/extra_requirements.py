"""Lists and installs the libraries that moteclaw's extras require."""

import subprocess
from importlib import metadata

from packaging.requirements import Requirement

from moteclaw import Fault
from moteclaw_host.common import child_process, pypi


def get_requirements(package: metadata.Distribution, extra: str) -> set[Requirement]:
    """Return the requirements that apply on this platform with `extra`, except moteclaw itself."""
    requirements = set()
    for requirement in map(Requirement, package.requires or ()):
        if requirement.name != package.name and (
            not requirement.marker or requirement.marker.evaluate({"extra": extra})
        ):
            requirement.marker = None
            requirements.add(requirement)
    return requirements


def is_satisfied(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def install_requirements(requirements: set[Requirement]) -> None:
    arguments = [*pypi.get_install_command(), "--quiet", *sorted(map(str, requirements))]
    if subprocess.run(arguments, env=child_process.get_child_environment()).returncode:
        raise Fault("The libraries were not installed. The lines above say why.")
