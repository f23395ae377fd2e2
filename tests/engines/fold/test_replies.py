import json

import pytest

from foldline.engines.core.steps import Answer
from foldline.engines.fold.carriers import CompilerOutput, TrackerOutput
from foldline.engines.fold.replies import Unusable, read_reply
from tests.engines.fold.session import claim, compiled, tracked

REPLY, DRAFT = json.dumps(tracked(3)), json.dumps(tracked(9))


@pytest.mark.parametrize(
    "answer",
    [
        Answer(f"```json\n{REPLY}\n```"),
        Answer(f'Here {{"is": 1}} it: {REPLY} Done.'),
        Answer(f"<think>Perhaps {DRAFT}</think>\n{REPLY}"),
        Answer(f"Perhaps {DRAFT}</think>{REPLY}"),
        Answer(json.dumps(tracked(3, subject="the </think> tag"))),
        Answer(json.dumps(tracked("3", resolved_obligation_ids=None))),
        Answer(json.dumps(tracked("m00003"))),
        Answer(json.dumps({"result": tracked(3)})),
        Answer(arguments=(REPLY,)),
        Answer("Saving.", arguments=(json.dumps({"path": "out.json", "content": REPLY}),)),
    ],
)
def test_a_reply_is_read_however_it_is_dressed(answer):
    assert read_reply(answer, TrackerOutput).compile_requests[0].evidence_steps == (3,)


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (Answer(), "no valid JSON"),
        (Answer(f"<think>Perhaps {DRAFT}", truncated=True), "cut off"),
        (Answer(REPLY[:-20], truncated=True), "cut off"),
        (Answer(arguments=('{"path": "a.py"}',)), "candidate_updates"),
        (Answer(json.dumps(tracked(3, kind="idea"))), "provisional_type"),
        (Answer(json.dumps(tracked(3, subject="\ud800"))), "no valid JSON"),
        (Answer('{"candidate_updates":' + "[" * 100_000), "no valid JSON"),
    ],
)
def test_an_unusable_reply_is_told_why(answer, complaint):
    with pytest.raises(Unusable, match=complaint):
        read_reply(answer, TrackerOutput)


def test_a_number_serves_as_a_value_and_a_text_as_a_list():
    reply = compiled(claim("The limit.", 3, value=120), conditions="on main")
    [edit] = read_reply(Answer(json.dumps(reply)), CompilerOutput).carrier_edits
    assert (edit.claims[0].value, edit.conditions) == ("120", ("on main",))
