"""Names for entries (`m00012`), their parts (`m00012.2`, from 1) and blocks (`b3`)."""

import re
from typing import Literal, NamedTuple

REF = re.compile(r"([mb])0*(\d{1,12})(?:\.([1-9]\d{0,5}))?", re.IGNORECASE | re.ASCII)


class Ref(NamedTuple):
    kind: Literal["m", "b"]
    number: int
    part: int = 0  # 0 is the whole

    def __str__(self) -> str:
        whole = f"m{self.number:05d}" if self.kind == "m" else f"b{self.number}"
        return f"{whole}.{self.part}" if self.part else whole


def parse_ref(text: str) -> Ref | None:
    found = REF.fullmatch(text.strip())
    if not found:
        return None
    return Ref("m" if found[1] in "mM" else "b", int(found[2]), int(found[3] or 0))
