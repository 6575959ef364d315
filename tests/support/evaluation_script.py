"""A scripted model for evaluation cases."""

from moteclaw_host.sim.scripted import Reply, ToolCall


def build_script(messages, answer):
    """For each of `messages`, the script makes that turn's calls once and then gives its text."""
    turns, calls = [], []
    for item in answer:
        if isinstance(item, str):
            turns.append((calls, item))
            calls = []
        else:
            arguments = {key: value for key, value in item.items() if key != "tool"}
            calls.append(ToolCall(item["tool"], arguments))
    assert len(turns) == len(messages)
    started_turns = set()

    def build_reply(exchange):
        prompts = "\n".join(exchange.get_texts("user"))
        index = max(index for index, message in enumerate(messages) if message in prompts)
        calls, text = turns[index]
        if calls and index not in started_turns:
            started_turns.add(index)
            return Reply(calls=calls, chunk_size=1000)
        return Reply(text, chunk_size=1000)

    return build_reply
