"""How far an estimate may be off: standard errors, intervals, tests and predictions."""
