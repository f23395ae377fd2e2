"""A reverse proxy that lets any LLM agent work for as long as it likes, for less."""
