from moteclaw_host.common.approval_text import strip_instructions


def test_instructions_field_names_the_suffix_to_remove():
    assert strip_instructions("Heat? Reply Y.", {"instructions": " Reply Y."}) == "Heat?"


def test_question_without_instructions_field_loses_suffix_of_last_release():
    assert strip_instructions("Heat? Answer /yes or /no.", {}) == "Heat?"
