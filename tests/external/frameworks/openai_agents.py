"""The OpenAI Agents SDK, which leaves its history to the server between and within runs."""

import asyncio
from pathlib import Path

from agents import Agent, Runner, function_tool, set_tracing_disabled


@function_tool
def read_record(number: int) -> str:
    """Read one record."""
    return Path(f"{number}.txt").read_text()


async def main():
    set_tracing_disabled(True)
    agent = Agent("Auditor", instructions="You audit records.", model="gpt-5", tools=[read_record])
    run = Runner.run_streamed(
        agent, "Audit the records.", auto_previous_response_id=True, max_turns=100
    )
    async for _ in run.stream_events():
        pass
    again = await Runner.run(agent, "Is that all?", previous_response_id=run.last_response_id)
    print(again.final_output)


asyncio.run(main())
