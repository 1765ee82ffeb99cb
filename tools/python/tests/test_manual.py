import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[3] / "docs/python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", MANUAL, re.DOTALL)


def test_every_example_shows_its_output():
    assert len(EXAMPLES) == MANUAL.count("```python") > 0


@pytest.mark.parametrize(("code", "output"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_prints_what_the_manual_says(router, code, output):
    env = os.environ | {"TAMIS_ROUTER": router.address}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True, timeout=100) == output
