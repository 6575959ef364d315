"""The checks that `moteclaw doctor` requests from a board."""


def test_wifi_failure_skips_remaining_checks(boot_board, model):
    board, link = boot_board(settings=model.get_settings())
    board.radio.networks["moteclaw-sim"] = "changed"
    results = [(name, has_passed) for name, has_passed, _ in link.request("check")]
    assert results == [("settings", True), ("wifi", False)]
