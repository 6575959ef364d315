"""The prompts that set up a plant, and the scripted model's replies to them."""

from moteclaw.control.tokens import HINT_START
from moteclaw_host.sim.scripted import Exchange, Reply, ToolCall
from moteclaw_host.sim.wiring import PlantWiring

_LIMIT_PROMPTS = {
    "greenhouse": "The pump may run for two minutes at a time, and the heater for four hours.",
    "pond": "The aerator must never be off for more than 14 hours.",
    "datacenter": "The cooling must never be off for more than two hours.",
}
_RULE_PROMPTS = {
    "greenhouse": (
        "Water when the soil is dry, and tell me. Keep the air between 15 and 27 °C, and dry it "
        "above 85 % humidity. Tell me when the tank is low."
    ),
    "pond": (
        "Keep the aerator running, but spare it by day while there is over 7 mg/L of oxygen. "
        "Alert me below 5 mg/L, and tell me if the water passes 29 °C."
    ),
    "datacenter": (
        "Keep the cooling on, but spare it from when all racks are under 27 °C until one passes "
        "30 °C. Alert me above 35 °C."
    ),
}
_FINAL_REPLIES = {
    "device": "The devices are set up.",
    "rule": "Done. The board does this by itself from now on.",
}
_MAX_CALLS_PER_REPLY = 3


def build_setup_prompts(wiring: PlantWiring) -> list[str]:
    """Return one prompt for the devices and one for the rules."""
    name = wiring.plant.name
    return [
        f"Set up my {name}'s devices.\n{wiring.describe_devices()}\n{_LIMIT_PROMPTS[name]}",
        _RULE_PROMPTS[name],
    ]


def build_setup_reply(wiring: PlantWiring, exchange: Exchange) -> Reply:
    """Return the tool calls that add the plant's default devices and rules, or the final text."""
    tool = dict(zip(build_setup_prompts(wiring), _FINAL_REPLIES, strict=True)).get(
        exchange.turn[0].text.partition(HINT_START)[0]
    )
    if not tool:
        return Reply(
            "[scripted] My replies are predefined. For other prompts, set up a real model."
        )
    if errors := [result for result in exchange.results if result.startswith("Error")]:
        return Reply("[scripted] " + errors[0])
    records = wiring.rules[tool + "s"][len(exchange.results) :][:_MAX_CALLS_PER_REPLY]
    calls = [ToolCall(tool, {"action": "add", **record}) for record in records]
    return Reply("" if calls else "[scripted] " + _FINAL_REPLIES[tool], calls, chunk_size=64)


def is_setup_successful(replies: list[str]) -> bool:
    return replies == ["[scripted] " + text for text in _FINAL_REPLIES.values()]
