"""Which family describes the durations of 62 strikes?"""

from pathlib import Path

import thetahat as th

# The days are whole numbers, but they measure a time.
choice = th.rank(Path(__file__).parent / "data" / "strikes.csv", "duration", counts=False)
print(choice)

choice.plot().savefig("ranking.png", dpi=150)
