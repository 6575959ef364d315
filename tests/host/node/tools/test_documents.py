"""The `documents` tool."""

import random

from moteclaw_host.node.tools.documents import store
from support.tool_harness import build_pdf


async def test_documents_are_added_searched_read_and_deleted(harness):
    async def call_documents(action, **arguments):
        return await harness("documents", action=action, **arguments)

    harness.create_file("pump.pdf", build_pdf("Contents", "Prime the impeller first"))
    harness.create_file(
        "log.md", "\ufeff" + "All quiet.\r\n" * 1500 + "The impeller jammed. 叶轮卡住了"
    )
    assert await call_documents("add", path="pump.pdf") == "Added pump.pdf, in 1 part."
    for _ in range(2):
        assert await call_documents("add", path="./log.md") == "Added log.md, in 12 parts."
    assert (await call_documents("search", query="叶轮")).startswith("[log.md, part 12]")
    found = await call_documents("search", query="impellers", path="pump.pdf")
    assert found == "[pump.pdf, part 1]\n[page 1]\nContents\n\n[page 2]\nPrime the impeller first"
    assert (await call_documents("get", path="log.md")).endswith("[To go on, get part 7 of 12.]")
    assert (await call_documents("get", path="log.md", part=7)).endswith("叶轮卡住了")
    await call_documents("delete", path="log.md")
    assert await call_documents("list") == "pump.pdf (1 parts)"
    assert await call_documents("search", query="jammed") == "No document matches."
    for data, expected_error in {
        build_pdf(""): "no text",
        b"%PDF-1.4 cut": "damaged",
        b"caf\xe9": "not UTF-8",
        b"": "empty",
    }.items():
        harness.create_file("pump.pdf", data)
        assert expected_error in await call_documents("add", path="pump.pdf")
    assert "Prime" in await call_documents("get", path="pump.pdf")


def test_document_parts_concatenate_to_original():
    rng = random.Random(9)
    for _ in range(100):
        text = "".join(rng.choices(["word", " ", "\n", "\n\n", "x" * 900], k=rng.randint(1, 60)))
        parts = list(store.split_into_parts(text))
        assert "".join(parts) == text and all(0 < len(part) <= 1500 for part in parts)
