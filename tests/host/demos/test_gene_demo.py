"""The gene demo on a virtual board."""

from moteclaw_host.demos import gene_demo


def test_demo_learns_rule_on_virtual_board(home_directory):
    output_lines = []
    spikes = gene_demo.run_demo(lambda kind, text: output_lines.append(text))
    assert [spike.model_calls for spike in spikes] == [2, 2, 2, 0]
    confidences = [spike.confidence for spike in spikes]
    assert confidences == sorted(set(confidences)) and all(
        0 < it.seconds_too_hot < 400 for it in spikes
    )
    transcript = "\n".join(output_lines)
    for fragment in (
        "above its limit",
        "gene_dc_temp",
        "Recovered",
        "Proposed rule",
        "Stored rule",
        "by rule",
    ):
        assert fragment in transcript
        transcript = transcript[transcript.index(fragment) :]
    assert not list(home_directory.iterdir())
