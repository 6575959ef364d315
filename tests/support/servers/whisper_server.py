"""A fake Groq transcription endpoint. Its "audio" input is the transcript in UTF-8."""

from aiohttp import web

from support.servers.chat_service import FakeChatService

API_KEY = "gsk_scripted_whisper"
_AUDIO_FORMATS = ("flac", "mp3", "mp4", "mpeg", "mpga", "m4a", "ogg", "opus", "wav", "webm")


class FakeWhisperServer(FakeChatService):
    def __init__(self):
        super().__init__()
        self.requests = []

    def get_routes(self):
        return [web.post("/openai/v1/audio/transcriptions", self._handle_transcription)]

    def get_settings(self):
        return {"voice.url": f"{self.origin}/openai/v1", "voice.api_key": API_KEY}

    async def _handle_transcription(self, request):
        self.requests.append((request.headers.get("Authorization"), form := await request.post()))
        if request.headers.get("Authorization") != f"Bearer {API_KEY}":
            return web.json_response({"error": {"message": "Invalid API Key"}}, status=401)
        if form["model"] != "whisper-large-v3" or not form["file"].filename.endswith(
            _AUDIO_FORMATS
        ):
            return web.json_response({"error": {"message": "unknown model or type"}}, status=400)
        with form["file"].file as file:
            return web.json_response({"text": f" {file.read().decode()}"})
