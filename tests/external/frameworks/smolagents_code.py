"""smolagents' CodeAgent, whose calls and results are plain text."""

from pathlib import Path

from smolagents import CodeAgent, LogLevel, OpenAIModel, tool


@tool
def read_record(number: int) -> str:
    """Read one record.

    Args:
        number: The record's number.
    """
    return Path(f"{number}.txt").read_text()


agent = CodeAgent([read_record], OpenAIModel("gpt-5"), max_steps=100, verbosity_level=LogLevel.OFF)
print(agent.run("Audit the records."))
