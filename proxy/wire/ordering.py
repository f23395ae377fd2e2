"""Where the proxy's blocks go when the history holds a provider's own compaction."""

from collections.abc import Sequence

from foldline.engines.core.message import Message


def after_compaction(view: Sequence[Message]) -> Sequence[Message]:
    """The view with no block in front of a compaction, where the server would not read it."""
    found = [at for at, m in enumerate(view) if m.pinned and b'"compaction"' in m.raw]
    if not found:
        return view
    stop = found[-1] + 1
    while stop < len(view) and (view[stop].role == "tool" or view[stop - 1].calls):
        stop += 1
    # Stable, so that the blocks keep their order and so does the rest.
    return [*sorted(view[:stop], key=lambda m: m.own and m.role == "user"), *view[stop:]]
