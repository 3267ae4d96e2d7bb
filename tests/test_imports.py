"""What is not needed is not imported."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import thetahat", "numpy scipy polars llvmlite lark"),
        (
            "import thetahat; print(thetahat.fit('gamma', range(1, 99)))",
            "scipy.stats scipy.optimize pandas matplotlib sklearn llvmlite",
        ),
    ],
)
def test_heavy_libraries_stay_out(code, absent):
    shown = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], capture_output=True, check=True
    )
    assert set(shown.stdout.decode().splitlines()[-1].split()).isdisjoint(absent.split())
