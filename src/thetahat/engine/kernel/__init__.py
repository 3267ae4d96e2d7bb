"""The compiled evaluator: `plan` splits a graph, `loop` writes it as LLVM IR, `jit` builds it and `run` calls it."""
