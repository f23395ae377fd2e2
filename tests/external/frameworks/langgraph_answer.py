"""A LangGraph agent whose structured answer comes from a last call without tools."""

from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent
from pydantic import BaseModel


class Audit(BaseModel):
    verdict: str


def read_record(number: int) -> str:
    """Read one record."""
    return Path(f"{number}.txt").read_text()


model = ChatOpenAI(model="gpt-5")
agent = create_react_agent(model, [read_record], prompt="You audit records.", response_format=Audit)
state = agent.invoke({"messages": [("user", "Audit the records.")]}, {"recursion_limit": 200})
print(state["structured_response"].verdict)
