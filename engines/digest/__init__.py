"""Replaces old messages with a text that code writes, without a model call."""
