"""The parts of `audit`: what to simulate, the estimators, and the figures that sum them up."""
