"""The genes that a new pool starts with. Their ids, signals and constraints are PicoClaw's."""

from moteclaw_host.genes.records import Gene


def create_seed_genes() -> list[Gene]:
    return [
        _create_seed_gene(
            "gene_sensor_repair_from_errors",
            "repair generic sensor_error",
            0.7,
            (3, 60, ["exec"], ["reboot"]),
            "The sensor gives a number again",
            "Work out which sensor has failed, and since when",
            "Give it five seconds and read it once more",
            "If it is still silent, rely on its backup or its nearest neighbour",
            "Add the fault to today's note, for whoever repairs it",
            "Tell the owner what is no longer being watched",
        ),
        _create_seed_gene(
            "gene_threshold_optimize_from_history",
            "optimize generic threshold_breach strategy_proven",
            0.6,
            (1, 120, None, None),
            "There are fewer false alarms the next day",
            "Compare the limit with this sensor's mean and spread over the last week",
            "With over three false alarms a day, suggest a limit one standard deviation looser",
            "If real trouble was missed, suggest one half a standard deviation tighter",
            "Give the owner the new limit and the reason, and note both",
        ),
        _create_seed_gene(
            "gene_cross_sensor_innovate",
            "innovate generic cross_sensor_anomaly new_pattern_detected",
            0.5,
            (2, 300, None, None),
            "The same link shows in two incidents or more",
            "List the sensors that went wrong at the same time",
            "Look for what they share, such as a supply, a bus or a place",
            "If they share nothing, treat each on its own",
            "If they do, deal with that cause, and suggest a rule that needs them to agree",
            "Note the link for next time",
        ),
        _create_seed_gene(
            "gene_dc_temp_spike_crosscheck",
            "repair datacenter threshold_breach cross_sensor_anomaly",
            0.7,
            (2, 120, ["exec"], None),
            "Three racks tell the same story",
            "Read the hot rack again, and the two beside it",
            "If it alone is hot, doubt its probe or its load, and say so",
            "If all three are hot, the heat is real",
            "See whether the cooling runs, and start any that is standing by",
            "If the cooling is down, tell the owner that this is an emergency",
        ),
        _create_seed_gene(
            "gene_pond_do_night_emergency",
            "repair aquaculture threshold_breach time_pattern",
            0.8,
            (5, 1800, ["exec", "message"], None),
            "Oxygen is above 5 mg/L within 30 minutes",
            "Check the oxygen: under 3 mg/L between 22:00 and 06:00, fish are about to die",
            "Start the aerator at once",
            "Tell the owner the level and what you did",
            "Keep the aerator running until the oxygen is above 5 mg/L",
        ),
        _create_seed_gene(
            "gene_greenhouse_ventilation_schedule",
            "optimize greenhouse time_pattern strategy_proven",
            0.6,
            (2, 300, None, None),
            "By day the air is within 2 °C of its target four fifths of the time",
            "Compare the air with the range that the owner wants",
            "If it is too warm between 06:00 and 18:00, open the vents",
            "Above 80 % humidity, run the fans",
            "If this comes at the same hour each day, suggest venting a little before it",
        ),
    ]


def _create_seed_gene(
    gene_id: str,
    tags: str,
    confidence: float,
    constraint_values: tuple[object, ...],
    goal: str,
    *steps: str,
) -> Gene:
    category, scenario, *signals = tags.split()
    constraint_names = "max_retries", "timeout_seconds", "requires", "forbids"
    return Gene({"id": gene_id}).replace_fields(
        category=category,
        scenario=scenario,
        signals_match=signals,
        strategy=list(steps),
        constraints=dict(zip(constraint_names, constraint_values, strict=True)),
        validation=[{"command": "", "description": goal, "expected": ""}],
        confidence=confidence,
    )
