import re
import subprocess
import sys

import test_layer_gradients
import test_tensor_gradients
from repository import ROOT

DOCS = ROOT / "docs"
PAGE = (DOCS / "operators.md").read_text()


def test_the_page_is_current():
    # In a process of its own, because other tests register ops.
    written = subprocess.check_output([sys.executable, DOCS / "generate_operators.py"], text=True)
    assert written == PAGE, "run: python docs/generate_operators.py > docs/operators.md"


def test_the_ops_marked_differentiable_are_those_checked_by_finite_differences():
    marked = set(re.findall(r"^\| (\w+) \|.*\| yes \|$", PAGE, re.MULTILINE))
    cases = test_layer_gradients.CASES + test_tensor_gradients.CASES
    assert marked == {case.op_type for case in cases}
