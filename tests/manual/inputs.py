"""The files that the pages expect their reader to have."""

import re
import struct
from pathlib import Path

from pages import ROOT


def itch(kind: bytes, nth: int, body: bytes) -> bytes:
    return kind + struct.pack(">HH", 13, 0) + (34_200 * 10**9 + nth * 1000).to_bytes(6, "big") + body


def capture() -> bytes:
    """A pcap of MoldUDP64: the directory's entry for one stock, and nine orders, a millisecond apart."""
    messages = [itch(b"R", 0, struct.pack(">8s2sI9sIc", b"AAPL    ", b"QN", 100, b"NCZ PN 1N", 0, b"N"))]
    for nth in range(1, 10):
        messages.append(itch(b"A", nth, struct.pack(">QcI8sI", nth, b"B", nth * 100, b"AAPL    ", 1_502_500)))
    file = struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65_535, 101)
    for nth, message in enumerate(messages):
        mold = b"SESSION001" + struct.pack(">QHH", nth + 1, 1, len(message)) + message
        udp = struct.pack(">4H", 4000, 26_477, 8 + len(mold), 0) + mold
        packet = (
            struct.pack(">4HBBH", 0x4500, 20 + len(udp), 0, 0, 64, 17, 0) + bytes([127, 0, 0, 1]) * 2 + udp
        )
        file += struct.pack("<4I", 1_700_000_000, nth * 1000, len(packet), len(packet)) + packet
    return file


def write_inputs(directory: Path) -> None:
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    [quotes] = re.findall(r"cat > quotes.csv <<'END'\n(.*?)END\n", tutorial, re.DOTALL)
    (directory / "quotes.csv").write_text(quotes)
    (directory / "day.pcap").write_bytes(capture())
    # A configuration as release 1 had it, for the page on upgrading.
    (directory / "tamis.toml").write_text('version = 1\nname = "old"\n\n[tuning]\nqueue.bytes = 1_000_000\n')
