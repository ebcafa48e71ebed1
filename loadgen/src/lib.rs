//! Sends OpenAI-style traffic and records it.
