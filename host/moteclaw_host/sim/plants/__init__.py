"""Seeded models of the processes that a board controls. They run without a board."""

from moteclaw import Fault
from moteclaw_host.sim.plants.datacenter import Datacenter
from moteclaw_host.sim.plants.faults import InjectedFault
from moteclaw_host.sim.plants.greenhouse import Greenhouse
from moteclaw_host.sim.plants.plant import Plant
from moteclaw_host.sim.plants.pond import Pond

__all__ = ["PLANTS", "Datacenter", "Greenhouse", "InjectedFault", "Plant", "Pond", "find_plant"]

PLANTS: dict[str, type[Plant]] = {plant.name: plant for plant in (Greenhouse, Pond, Datacenter)}


def find_plant(name: str) -> type[Plant]:
    if name not in PLANTS:
        raise Fault(f"There is no plant {name}. The plants are: {', '.join(PLANTS)}.")
    return PLANTS[name]
