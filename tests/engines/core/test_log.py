from copy import deepcopy

from foldline.engines.core.log import Log
from foldline.engines.core.records import (
    Block,
    EngineState,
    Exchange,
    Head,
    Notice,
    Plan,
    Revision,
    Sequel,
    Trim,
)
from tests.engines.desk import Desk


def test_scratch_copy_and_its_log_take_records_of_every_kind_apart():
    desk = Desk("digest")
    desk.call("read", "text", path="a.py")
    log, entry = desk.log, desk.branch.tip
    records = [
        entry,
        Revision(entry.number, entry.version, gained=True),
        Sequel(entry.number, 1),
        Head(entry.number, ()),
        Block(1, "summary", "text", 0, 1, entry.number, 1, 0.0),
        Plan(1, entry.number, (), (), "test", 0.0),
        Trim(entry.number, b"", 0, "text"),
        Notice(entry.number, 0, "test", "text"),
        Exchange(1, 1, ()),
        EngineState("test", entry.number, 0.0, b"1"),
    ]
    for record in records:
        log.add(record)
    before, scratch = deepcopy(vars(log)), log.scratch()
    for record in records:
        scratch.add(record)
    assert vars(log) == before
    assert vars(scratch) | {"unsaved": {}} == vars(Log([*log.records, *records]))
