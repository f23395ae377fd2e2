"""Role replies for the replay benchmark: the stand-in model's notes, in each role's format.

Only structure and step numbers are added. The notes become one carrier, which each fold revises.
"""

import json
import re

SUBJECT = "the work so far"
CARRIER = f"information_product:{SUBJECT}"


def reply(role, request, notes):
    content = request["messages"][-1]["content"]
    instruction = content if isinstance(content, str) else content[-1]["text"]
    if role == "tracker":
        return json.dumps(tracker(instruction))
    return json.dumps(compiler(instruction, notes)) if role == "compiler" else notes


def tracker(instruction):
    listed = re.findall(r"^\[step (\d+)\]", instruction, re.MULTILINE)
    steps = [int(step) for step in listed[-3:]]
    candidate = {
        "candidate_id": "C1",
        "provisional_type": "information_product",
        "subject": SUBJECT,
        "supporting_steps": steps,
    }
    return {
        "candidate_updates": [candidate],
        "compile_requests": [{"candidate_id": "C1", "evidence_steps": steps}],
    }


def compiler(instruction, notes):
    edit = {
        "candidate_id": "C1",
        "carrier_type": "information_product",
        "subject": SUBJECT,
        "summary": notes,
    }
    if prior := re.search(rf'"carrier_id":"{CARRIER}","version":(\d+)', instruction):
        edit |= {"carrier_id": CARRIER, "base_version": int(prior[1])}
    return {"carrier_edits": [edit], "execution_context": {}}
