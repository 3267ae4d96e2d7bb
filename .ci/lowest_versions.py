"""Print the lower bounds that pyproject.toml declares for running and testing, as exact requirements for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in [*project["dependencies"], *extras["arviz"], *extras["dask"], *extras["test"]]:
    if ">=" in requirement:
        print(requirement.replace(">=", "==", 1))
