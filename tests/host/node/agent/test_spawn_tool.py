"""The `spawn` tool and background tasks."""

from support.polling import async_wait_until


async def test_spawned_agent_and_process_report_results(create_node, model):
    async with create_node({"autonomy.level": "full"}) as assistant:
        await assistant.call_tool("spawn", task="count the pots", label="pots")
        await assistant.call_tool("spawn", command="echo watered")
        await async_wait_until(lambda: len(assistant.get_messages("notice")) == 2)
        assert sorted(assistant.get_messages("notice")) == [
            "Finished: echo watered\nwatered",
            "Finished: pots\nHeard: count the pots",
        ]
        await assistant.say("so?")
        assert "Finished: echo watered\nwatered" in model.exchanges[-1].get_texts("assistant")
        sub_agent_exchange = next(
            item for item in model.exchanges if item.turn[0].text == "count the pots"
        )
        assert "read_file" in sub_agent_exchange.tools and not {"spawn", "cron"} & set(
            sub_agent_exchange.tools
        )
        assert len(list(assistant.profile.state_directory.glob("conversations/*.json"))) == 1
        assert not list(assistant.profile.state_directory.glob("background/*.json"))


async def test_background_tasks_are_limited_cancellable_and_reported_after_exit(create_node):
    async with create_node({"autonomy.level": "full"}) as assistant:
        results = [await assistant.call_tool("spawn", command="sleep 60") for _ in range(5)]
        assert "4 are running already" in results[-1]
        assert (await assistant.say("/stop")).count("Ended sleep 60") == 4
        await async_wait_until(lambda: assistant.get_conversation().is_idle)
        await assistant.call_tool("spawn", command="sleep 61")
    async with create_node() as assistant:
        await assistant.run_as_leader()
        (notice,) = assistant.get_messages("notice")
        assert "Cut short" in notice and "sleep 61" in notice
