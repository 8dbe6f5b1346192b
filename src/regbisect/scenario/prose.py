"""Seeded filler text. Stored scenarios depend on it, so its output may never change."""

import hashlib
import struct

# A few are not ASCII, so that a tokenizer's fall-back to bytes gets some work too.
_WORDS = """
about after again along apple autumn basket before begin below between bread bridge bright
café carry change child circle clear cloud coast corner country cover dance daily distant
early earth engine evening every family field finish flower follow fiancée friend garden gather
glass green ground happy harbour heavy horse house island journey kitchen ladder later learn
letter light listen little market meadow middle minute morning mountain music naïve never night
north number ocean often orange order other paper people picture place plain plant question
quick quiet rain reach reason river road round salt school season second seven short silver
simple slow small sound south spring square stand station stone story street summer table thank
think today travel under valley village voice water weather window winter wonder write yellow
""".split()  # noqa: SIM905


def prose(words: int, lines: int, seed: str) -> str:
    """`lines` lines of `words` words each."""
    total = words * lines
    picks = struct.unpack(f"<{total}H", hashlib.shake_128(seed.encode()).digest(2 * total))
    chosen = [_WORDS[pick % len(_WORDS)] for pick in picks]
    return "\n".join(" ".join(chosen[at : at + words]) for at in range(0, total, words))
