from pathlib import Path

from relayvm.serialize.opcodes import OPCODES
from relayvm.serialize.reference import refresh


def test_the_format_page_is_current():
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    assert refresh(page) == page, "run: python -m relayvm.serialize.reference docs/format.md"
    assert all(f"| `{opcode.name}` |" in page for opcode in OPCODES.values())
