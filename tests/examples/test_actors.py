import runpy
from pathlib import Path

import numpy as np
from support.expect import close

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_service(host_target, capsys):
    runpy.run_path(str(EXAMPLES / "nearest_service.py"))["main"](150)
    assert "of 150 points" in capsys.readouterr().out


def test_the_stream(host_target):
    example = runpy.run_path(str(EXAMPLES / "sensor_stream.py"))
    stream, gains = example["readings"](2, 200), np.float32([1, 2])
    values = stream["value"][(stream["sensor"] == 1) & ~np.isnan(stream["value"])]
    windows = 2 * values[:192].reshape(3, 64)
    found = example["alerts"](stream, gains)
    assert [(each.sensor, each.number) for each in found] == [(1, 1), (1, 2)]
    expected = np.stack([windows.mean(1), windows.std(1), windows.max(1)], 1)[1:]
    close([(each.mean, each.deviation, each.peak) for each in found], expected)
