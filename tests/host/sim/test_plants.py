"""The plant models, without a board."""

import statistics

import pytest

from moteclaw import Fault
from moteclaw_host.common.durations import format_compact_duration, parse_duration
from moteclaw_host.sim.plants import PLANTS, Datacenter, Greenhouse, InjectedFault, Pond, datacenter

DAY = 86_400


def apply_threshold_control(plant):
    state, outputs = plant.state, plant.outputs
    if plant.name == "greenhouse":
        outputs.update(pump=state["soil"] < 40, fan=state["temp"] > 26, heater=state["temp"] < 16)
    elif plant.name == "pond":
        outputs["aerator"] = state["oxygen"] < 7
    else:
        outputs["cooling"] = state["b3"] > 28


def find_out_of_range_sensors(plant, days, control=lambda plant: None):
    sensor_names = set()
    while plant.elapsed_s < days * DAY:
        control(plant)
        plant.step(60)
        sensor_names.update(plant.out_of_range())
    return sensor_names


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "name, expected_out_of_range",
    [("greenhouse", {"soil", "temp"}), ("pond", {"oxygen"}), ("datacenter", {"b3"})],
)
def test_plant_leaves_range_only_when_uncontrolled(name, expected_out_of_range, seed):
    assert find_out_of_range_sensors(PLANTS[name](seed=seed), 3) >= expected_out_of_range
    assert find_out_of_range_sensors(PLANTS[name](seed=seed), 3, apply_threshold_control) == set()


@pytest.mark.parametrize("kind", PLANTS.values())
def test_seed_determines_run_independently_of_step_size(kind):
    first, repeat, small_steps, other = kind(seed=1), kind(seed=1), kind(seed=1), kind(seed=2)
    for plant in (first, repeat, other):
        plant.step(DAY)
    for _ in range(DAY // 20):
        small_steps.step(20)
        small_steps.readings()
    assert first.readings() == repeat.readings() and first.state != other.state
    assert small_steps.state == pytest.approx(first.state, abs=0.1)


def test_pond_oxygen_is_lowest_around_dawn():
    pond, by_hour = Pond(start_hour=12), {}
    for _ in range(24):
        pond.step(3600)
        by_hour[round(pond.hours) % 24] = pond.state["oxygen"]
    assert 6 <= min(by_hour, key=by_hour.get) <= 9 and 15 <= max(by_hour, key=by_hour.get) <= 19


def test_cooled_racks_match_picoclaw_values():
    room = Datacenter()
    room.outputs["cooling"] = 1
    room.step(3600)
    samples = [room.readings() for _ in range(500)]
    for rack, (celsius, humidity) in datacenter.RACKS.items():
        values = [sample[rack] for sample in samples]
        assert statistics.mean(values) == pytest.approx(celsius, abs=0.6)
        assert statistics.stdev(values) == pytest.approx(0.5, abs=0.06)
        assert room.state[rack + "_humidity"] == pytest.approx(humidity, abs=2)
    room.inject_fault("surge:a2")
    room.step(3600)
    assert room.state["a2"] > 32 and room.state["a1"] < 25
    room.inject_fault("cooling-failure")
    room.step(3 * 3600)
    assert "b3" in room.out_of_range()


def test_sensor_faults_change_readings_but_not_state():
    def sample_errors(fault):
        plant, samples = Greenhouse(), []
        plant.inject_fault(fault)
        for _ in range(100):
            value = plant.readings()["temp"]
            samples.append(value and (value, value - plant.state["temp"]))
            plant.step(864)
        return samples

    spike = [error for _, error in sample_errors("spike:temp")]
    assert 10 <= spike[0] <= 18 and max(map(abs, spike[1:])) < 0.5
    assert len({value for value, _ in sample_errors("stuck:temp")}) == 1
    assert [index for index, found in enumerate(sample_errors("dead:temp@6h+6h")) if not found] == [
        *range(25, 50)
    ]
    assert sample_errors("drift:temp")[50][1] == pytest.approx(7, abs=0.3)
    assert statistics.stdev(error for _, error in sample_errors("noise:temp")) > 2


def test_empty_tank_stops_watering_until_refilled():
    plant = Greenhouse()
    plant.outputs["pump"] = 1
    plant.inject_fault("empty-tank")
    plant.step(60)
    assert plant.state["soil"] < 48 and plant.state["tank"] == 0
    plant.clear_faults()
    plant.step(60)
    assert plant.state["soil"] > 55 and plant.state["tank"] == pytest.approx(94)


def test_fault_and_duration_syntax_is_parsed_and_validated():
    assert InjectedFault.parse(" Dead:Soil @ 1d12H + 1.5m") == InjectedFault(
        "dead", "soil", 1.5 * DAY, 90
    )
    assert [
        format_compact_duration(parse_duration(text)) for text in ("0", "90s", "36h", "7d")
    ] == [
        "0s",
        "1m30s",
        "1d12h",
        "7d",
    ]
    for text, expected_error in [
        ("melt", "no fault melt. It has: spike"),
        ("dead:ph", "no sensor ph. It has: soil"),
        ("dead@5", "Give it a unit"),
        ("dead@99999d", "ten years"),
        ("", "Write a fault as"),
    ]:
        with pytest.raises(Fault, match=expected_error):
            Greenhouse().inject_fault(text)
