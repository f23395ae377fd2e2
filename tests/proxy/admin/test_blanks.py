from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st

from foldline.engines.core.matching import match
from foldline.engines.core.records import Revision, Version
from foldline.proxy.admin.log.blanks import blank_branch
from foldline.proxy.sessions.session import Session
from foldline.proxy.wire.chat.wire import Chat
from foldline.storage.store import Identity

STEPS = st.tuples(st.sampled_from(["send", "send", "revise", "rewind"]), st.integers(0, 50))


@given(st.lists(st.tuples(STEPS, st.text("abc", min_size=1, max_size=5)), max_size=20))
def test_a_branch_made_from_the_last_one_equals_one_made_afresh(steps):
    session = Session(Identity("s", "", "s", "chat", 0), None)
    log = session.log
    for (step, number), letters in steps:
        if step == "send" or not log.entries:
            match(log, [Chat().user(letter * 4 * ord(letter)) for letter in letters], 0)
        elif step == "revise":
            log.add(Revision(number % len(log.entries) + 1, Version(b"", b"", number, b""), False))
        else:
            session.rewind(number % len(log.records) + 1)
        tip = number * 7 % len(log.entries) + 1
        branch = blank_branch(session, tip)
        assert branch.entries == log.path(tip)
        tokens = (log.version(entry).tokens for entry in branch.entries)
        assert list(branch.totals) == list(accumulate(tokens, initial=0))
        assert [message.raw for message in branch.messages] == [b""] * len(branch)
        branch.messages[0] = Chat().user("filled in")
