"""Writes docs/families.md from the families' own declarations: python docs/make_families.py"""

import json
import subprocess
import sys
from pathlib import Path

HEAD = """# Families

`thetahat families` prints this list, and `thetahat families NAME` one entry. Arguments go in the order shown, or by
name; the other calls go by name only. [The model text](model-text.md#families) has the conventions. The scipy column
is in `scipy.stats`, but for `special`. `python docs/make_families.py` writes this page.
"""
COLUMNS = {"call": "Call", "meaning": "Meaning", "other calls": "Other calls", "scipy": "scipy", "R": "R"}


def cell(key, text):
    return (text if key == "meaning" or not text else f"`{text}`").replace("|", "&#124;")


def page():
    listed = subprocess.run([sys.executable, "-m", "thetahat", "families", "--json"], capture_output=True, check=True)
    families, lines = json.loads(listed.stdout).values(), [HEAD]
    for group in dict.fromkeys(family["group"] for family in families):
        members = [family for family in families if family["group"] == group]
        keys = [key for key in COLUMNS if any(family.get(key) for family in members)]
        lines += [
            f"## {group.capitalize()}\n",
            f"| {' | '.join(COLUMNS[key] for key in keys)} |",
            "|---" * len(keys) + "|",
        ]
        lines += [f"| {' | '.join(cell(key, family.get(key, '')) for key in keys)} |" for family in members] + [""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("families.md").write_text(page(), "utf-8")
