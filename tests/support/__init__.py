"""The test kit: a strict mock `upstream`, its `script`, an `agent` and a `running` proxy."""
