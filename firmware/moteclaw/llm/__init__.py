"""Model providers: requests, streamed replies, retries and the conversation history."""
