"""Speech to text, through Groq's Whisper endpoint or any that is compatible with OpenAI's."""

import aiohttp

from moteclaw import Fault
from moteclaw.codec.text import truncate_text
from moteclaw.llm import providers
from moteclaw_host.common import http_sessions
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.base import config
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.channels.adapter import Attachment


async def transcribe_audio(assistant: Assistant, attachment: Attachment) -> str:
    """Return the text of a voice attachment. Raise `Fault` if it fails or is empty."""
    url, api_key = _get_endpoint(assistant.profile)
    form = aiohttp.FormData({"model": assistant.settings["voice.model"]})
    if language := assistant.settings["voice.language"]:
        form.add_field("language", language)
    form.add_field("file", await attachment.fetch(), filename=attachment.name)
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    async with (
        http_sessions.create_session(assistant.network, assistant.settings["ca_file"]) as session,
        session.post(
            providers.build_url(url, "/audio/transcriptions"), data=form, headers=headers
        ) as response,
    ):
        if response.status in (401, 403):
            raise Fault("The transcription service refused the key. Check voice.api_key.")
        if response.status != 200:
            error_message = truncate_text(await response.text(errors="replace"), 200)
            raise Fault(f"The transcription service answered {response.status}: {error_message}")
        try:
            text = str((await response.json(content_type=None))["text"])
        except ValueError, KeyError, TypeError:
            raise Fault("The response is not a transcription. Check voice.url.") from None
    if not text.strip():
        raise Fault("No speech was recognized. Say it again, or type it.")
    return text


def _get_endpoint(profile: Profile) -> tuple[str, str]:
    """Return `(url, api_key)`. The Groq key is sent only to Groq."""
    settings = profile.settings
    if settings["voice.url"]:
        return settings["voice.url"], settings["voice.api_key"]
    groq = config.derive_provider_settings(settings, profile.environment, "groq")
    groq["api_key"] = settings["voice.api_key"] or groq["api_key"]
    if not groq["api_key"]:
        raise Fault("Voice needs a Groq key in voice.api_key, or another server in voice.url.")
    return providers.resolve_endpoint(groq)[1], groq["api_key"]
