"""Checkpoints, rollover and compaction, for agents that live for days."""
