"""What primitives declare about themselves."""

import pickle
import subprocess
import sys

from thetahat.engine import ops
from thetahat.engine.graph import ONE, ZERO, is_costly, parameter
from thetahat.engine.implicit import Integral, root, variable
from thetahat.engine.opaque import Opaque
from thetahat.engine.special import inverses, stable, tails


def test_a_fresh_process_reads_every_kind_of_declared_primitive():
    x = parameter("x")
    graph = inverses.erfinv(x) + stable.ndtri_exp(x) + tails.gamma_tails(x, x)[0] + ops.floor(x)
    script = "import pickle, sys; sys.stdout.buffer.write(pickle.dumps(pickle.load(sys.stdin.buffer)))"
    answer = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(graph), capture_output=True, check=True)
    assert pickle.loads(answer.stdout) is graph


def test_searches_integrals_and_untraced_functions_are_costly():
    a, x = parameter("a"), variable()
    assert not is_costly([ops.lgamma(a) + a])
    assert is_costly([1 + root(x**3 - a, x, 0, 9, 1)])
    assert is_costly([Integral(-a * x, x, ZERO, ONE).log_total()])
    assert is_costly([Opaque("f", abs, [False], True).primitive()(a)])
