"""The queueing and delivery of notifications."""

from support.automations import LAMP, build_job


def test_outage_queues_timestamped_notifications_and_drops_alerts_last(make_mote, mote_bot):
    mote = make_mote(telegram=True)
    mote.advance(5)
    jobs = [
        build_job("chatter", "notify Still here", every_s=60),
        build_job("siren", "alert Fire", in_s=150),
    ]
    mote.load_rules({"jobs": jobs})
    mote.drop_wifi()
    mote.advance(minutes=30, seconds=10)
    mote.say("/jobs remove chatter")
    mote.restore_wifi()
    mote.advance(minutes=10)
    texts = [message["text"] for message in mote_bot.sent[1:]]
    assert texts[0] == "Still here (2026-06-01 08:01)"  # Telegram had it already
    assert texts[1] == "ALERT: Fire (2026-06-01 08:02) /ack stops this repeating."
    assert texts[2:13] == [f"Still here (2026-06-01 08:{minute})" for minute in range(20, 31)]
    assert sum("Still here" in notice for notice in mote.notices) == 30  # the console had them all


def test_read_only_user_can_query_and_receive_rule_messages(make_mote, mote_bot):
    mote = make_mote(telegram=True)
    mote.load_rules({"devices": [LAMP]})
    mote.advance(5)
    mote.say("/allow 2")
    commands = ("/read", "/devices", "/set lamp on", "/devices remove lamp", "/ack", "/time 12:00")
    for command in commands:
        mote_bot.write(2, command)
        mote.advance(2)
    mote.call("job", action="add", **build_job("hello", "notify Hi", in_s=1, to="2"))
    mote.advance(5)
    texts = [message["text"][:16] for message in mote_bot.sent if message["chat_id"] == 2]
    assert texts == ["lamp: off", "lamp: switch on ", *["You have read-on"] * 4, "Hi (2026-06-01 0"]
