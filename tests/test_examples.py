"""The examples run, and find what they set out to show."""

import re

from tests.support import run_python


def test_flights():
    done = run_python("examples/flights.py")
    assert (done.returncode, done.stderr) == (0, "")
    model, baseline = map(float, re.findall(r"log loss +([\d.]+)", done.stdout))
    assert model < baseline
