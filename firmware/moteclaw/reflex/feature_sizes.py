"""Estimates the heap that guards, filters, arithmetic and waveforms take, on 64 bits."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.storage import Record

_BYTES_PER_EXPRESSION_WORD = 32


def estimate_feature_bytes(record: "Record", counted: "set[object]") -> int:
    """Return the bytes that `record` adds to those of the keys in `counted`, and add its keys."""
    texts = [str(record.get(field, "")) for field in ("when", "until", "inhibit", "expression")]
    text = " ".join(texts).lower()
    for field in ("then", "after"):
        for action in record[field] if isinstance(record.get(field), list) else ():
            is_message = str(action).lower().partition(" ")[0] in ("notify", "alert", "ask")
            text += "" if is_message else " " + str(action).lower()
    text += "".join([f" @{field}" for field in record])
    size = _BYTES_PER_EXPRESSION_WORD * len(" ".join(texts[2:]).split())
    # Each feature has its markers, the bytes of its code, and those of each use.
    rows = (
        "@interlock,1600,200;@inhibit,900,400;@min_on_s,800,150;@median|@average_s,1500,250;"
        "@expression|change(| + | - | * | / |abs(|min(|max(| = ,1500,150;change(,500,450;"
        "sunrise|sunset,1600,400; toggle| blink| over | = ,4900,300"
    )
    for row in rows.split(";"):
        markers, code_size, use_size = row.split(",")
        if any([marker in text for marker in markers.split("|")]):
            size += int(use_size) + int(code_size) * (markers not in counted)
            counted.add(markers)
    return size
