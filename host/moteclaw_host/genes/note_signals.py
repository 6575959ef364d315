"""Extracts signals and the scenario from the text of memory notes."""

import re
from collections.abc import Iterable

RECENT_DAY_COUNT = 2  # a note raises signals on its own day and the next

_SIGNAL_PATTERNS = {
    "sensor_error": r"(?:sensor|probe|i2c|spi|read)s? (?:\w+ ){0,2}?(?:errors?|fail\w+|"
    r"time[d ]*out|offline|stuck|dead)|nan readings?|no (?:data|readings?) from",
    "threshold_breach": r"(?:exceed\w+|above|below|over|under) (?:\w+ ){0,2}?(?:threshold|limit)s?|"
    r"(?:threshold|limit)s? (?:\w+ )?(?:exceeded|breached)|too (?:high|low|hot|cold|dry|wet)|"
    r"out of range|overheat\w+|(?:alarm|alert)s? (?:\w+ )?(?:fired|raised|triggered|went off)|"
    r"(?:temperature|humidity|oxygen|level|reading|rack)s? (?:\w+ ){0,2}?(?:alarm|alert|critical)",
    "response_too_slow": r"too slow(?:ly)?|delayed response|late detection|missed (?:the )?window|"
    r"(?:noticed|detected|reacted|responded) too late",
    "cross_sensor_anomaly": r"(?:multiple|several|both|all) sensors (?:\w+ )?(?:fail|spik|r[io]se|"
    r"f[ae]ll|drop|disagree|jump)\w*|(?:readings|sensors|spikes) (?:\w+ )?(?:correlat|coincid)\w+",
    "new_pattern_detected": r"anomal(?:y|ies|ous)|new pattern|"
    r"(?:unusual|unexpected)(?:ly)? (?:\w+ )?(?:reading|value|spike|drop|rise|high|low)s?",
    "time_pattern": r"(?:spik|drop|dip|ris|fall|fail|peak|overheat)\w* (?:\w+ ){0,3}?"
    r"(?:(?:every|each) (?:day|night|morning|afternoon|evening)|at the same time)|daily pattern|"
    r"recurring (?:\w+ )?(?:spike|drop|dip|fault|failure|alarm|alert)s?",
}
# These words mark a match in the same clause as negated, conditional or resolved.
_EXCLUSION_PATTERN = (
    r"\b(?:no|not|never|none|nothing|without|zero|if|when|whenever|unless|should|fixed|resolved|"
    r"cleared|replaced)\b|n['\u2019]t\b"
)
_SCENARIO_PATTERNS = {
    "datacenter": r"data ?cent(?:er|re)s?|server ?rooms?|racks?|hvac|cooling",
    "aquaculture": r"fish|ponds?|aquaculture|aquarium|oxygen|aerators?",
    "greenhouse": r"greenhouses?|vents?|ventilation|soil|seedlings?",
    "agriculture": r"farms?|crops?|irrigation|orchards?",
}


def extract_signals(lines: Iterable[str]) -> list[str]:
    found: set[str] = set()
    for line in lines:
        for clause in re.split(r"[.;!?](?:\s|$)|\bbut\b", " ".join(line[:2000].lower().split())):
            for signal, pattern in _SIGNAL_PATTERNS.items():
                if match := re.search(rf"\b(?:{pattern})\b", clause):
                    matched_text = re.sub("^no ", "", match[0])
                    if not re.search(_EXCLUSION_PATTERN, clause.replace(match[0], matched_text)):
                        found.add(signal)
    return [signal for signal in _SIGNAL_PATTERNS if signal in found]


def infer_scenario(text: str) -> str:
    """Return the scenario with the most keyword matches in `text`, or "generic"."""
    words = re.sub(r"[\W\d_]+", " ", text.lower())
    counts = {
        name: len(re.findall(rf"\b(?:{pattern})\b", words))
        for name, pattern in _SCENARIO_PATTERNS.items()
    }
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else "generic"
