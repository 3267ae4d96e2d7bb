"""Work on a real Dask cluster, and in other processes, gives the answers that it gives here."""

import json
import multiprocessing
import os
import socket
from concurrent.futures import ProcessPoolExecutor

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import thetahat as th
from thetahat.cli import cluster, main
from thetahat.work import run_each

WORKERS, MEMORY = 2, 450_000_000
LINE = "y ~ normal(a + b*x, sd)"
RNG = np.random.default_rng(0)
X = RNG.random(20_000)
TABLE = pd.DataFrame({"x": X, "y": 4 + 2 * X + RNG.gamma(3, 1, len(X)), "site": RNG.choice(list("abc"), len(X))})
SMALL = TABLE[:90]


@pytest.fixture(scope="module")
def client():
    # The libraries take much of so small a limit, and a worker that paused for them would never resume.
    settings = {"distributed.worker.memory.pause": False, "distributed.worker.memory.spill": False}
    settings["distributed.deploy.lost-worker-timeout"] = "10m"  # or a worker that is slow to restart is given up
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, memory_limit=MEMORY, **options) as local,
        Client(local) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def processes_of(client):
    client.wait_for_workers(WORKERS, timeout=60)
    return set(client.run(os.getpid).values())


def test_two_columns_of_a_parquet_folder_larger_than_the_workers_memory(client, tmp_path):
    """Copies of one file: the estimates are its least squares, and the errors shrink by the root of the count.

    The model's two columns alone would fit. That they are not held either is measured in test_partitioned.py.
    """
    frame = pd.DataFrame(RNG.normal(size=(500_000, 10)), columns=list("pqrstuvwxy"))
    frame["y"] += 1 + 2 * frame.x
    design, y = np.column_stack([np.ones(len(frame)), frame.x]), frame.y
    frame.to_parquet(tmp_path / "0.parquet", compression=None, use_dictionary=False)
    copies = WORKERS * MEMORY // frame.to_numpy().nbytes + 1
    for i in range(1, copies):
        os.link(tmp_path / "0.parquet", tmp_path / f"{i}.parquet")
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) > WORKERS * MEMORY
    before = processes_of(client)
    fit = th.fit(LINE, dd.read_parquet(tmp_path))
    slopes, squares, *_ = np.linalg.lstsq(design, y)
    covariance = np.linalg.inv(design.T @ design) * squares / fit.n
    assert fit.n == copies * len(y)
    assert [fit.estimate[name] for name in "ab"] == pytest.approx(slopes, rel=1e-8)
    assert [fit.se[name] for name in "ab"] == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-6)
    assert processes_of(client) == before  # none was restarted for its memory


ASKS = {
    "fit_each": lambda w: th.fit_each("y ~ gamma(shape=k, scale=s)", SMALL, by="site", workers=w).to_dict(),
    "rank": lambda w: th.rank(SMALL.y, families=["normal", "gamma", "weibull"], workers=w).weights,
    "audit": lambda w: th.audit("exponential", {"rate": 2}, 10, reps=200, workers=w).to_dict(),
    "bootstrap": lambda w: th.fit("site ~ categorical(p)", SMALL).standard_errors("bootstrap", reps=200, workers=w),
}


@pytest.mark.parametrize("kind", ["client", "processes"])
@pytest.mark.parametrize("ask", ASKS.values(), ids=list(ASKS))
def test_workers_change_no_answer(request, ask, kind):
    assert ask(request.getfixturevalue(kind)) == ask(None)


def test_failures_elsewhere_are_clear(processes):
    with pytest.raises(th.ModelError, match="top level"):
        th.fit_each("y ~ normal(f(x, a), sd)", SMALL, by="site", functions={"f": lambda x, a: a * x}, workers=processes)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.raises(th.FitError, match="workers stopped"):
            run_each(os._exit, [1], pool, "")
        with pytest.raises(th.FitError, match="did not take"):
            run_each(abs, [1], pool, "")


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", LINE, "{}/large.parquet"],
        ["fit", LINE, "{}/small.csv", "--by", "site"],
        ["rank", "{}/small.csv", "y", "--families", "normal,gamma"],
        ["audit", "exponential", "--truth", "rate=2", "--reps", "100"],
    ],
)
def test_the_command_takes_a_scheduler(client, tmp_path, capsys, arguments):
    def numbers(*more):
        found = []
        assert main([*(argument.format(tmp_path) for argument in arguments), "--json", *more]) == 0
        json.loads(capsys.readouterr().out, parse_float=lambda text: found.append(float(text)))
        return found

    TABLE.to_parquet(tmp_path / "large.parquet")
    SMALL.to_csv(tmp_path / "small.csv", index=False)
    tasks = client.cluster.scheduler.n_tasks
    assert numbers("--scheduler", client.scheduler.address) == pytest.approx(numbers(), rel=1e-6, abs=1e-9)
    assert client.cluster.scheduler.n_tasks > tasks


def test_a_scheduler_that_does_not_answer(capsys, monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE", 0.2)
    audit = ["audit", "exponential", "--truth", "rate=2", "--scheduler"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert main([*audit, address]) == 2
        assert "No Dask scheduler answers" in capsys.readouterr().err
        assert main([*audit, address, "--workers", "2"]) == 2
        assert "one of them" in capsys.readouterr().err


def fatal_once(marker, after):
    """A function that passes its argument on. In a worker, its call number `after` ends that worker's process."""
    parent = os.getpid()

    def passed_on(value):
        if os.getpid() != parent:
            with open(marker, "ab", buffering=0) as calls:
                calls.write(b".")
                if calls.tell() == after:
                    os._exit(1)
        return value

    return passed_on


def test_a_worker_dies_between_newton_steps(client, tmp_path):
    model, before = "y ~ lognormal(a[site] + b*x, sd)", processes_of(client)
    frame = dd.from_pandas(TABLE, npartitions=4)
    fit = th.fit(model, frame.map_partitions(fatal_once(tmp_path / "calls", 4 * 4 + 2), meta=frame._meta))
    local = th.fit(model, TABLE)
    assert fit.estimate == pytest.approx(local.estimate, rel=1e-6)
    assert fit.se == pytest.approx(local.se, rel=1e-6)
    assert processes_of(client) != before


def test_a_worker_dies_during_an_audit(client, tmp_path):
    fatal, before = fatal_once(tmp_path / "calls", 150), processes_of(client)
    estimators = {"rate": lambda y: 1 / fatal(y).mean()}
    found, local = (th.audit("exponential", {"rate": 2}, 10, estimators, reps=300, workers=w) for w in (client, None))
    assert found.to_dict() == local.to_dict()
    assert processes_of(client) != before
