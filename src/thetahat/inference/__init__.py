"""How far an estimate may be off: standard errors, intervals and tests."""
