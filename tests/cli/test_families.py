"""`thetahat families`."""

import json

import pytest

from thetahat.cli import main


def test_it_lists_every_group(capsys):
    assert main(["families"]) == 0
    out = capsys.readouterr().out
    for call in ("gev(loc, scale, shape)", "beta(a, b)", "categorical(p)", "dirichlet_multinomial(alpha)", "mixture("):
        assert call in out


@pytest.mark.parametrize(("name", "words"), [("gamma", "scale="), ("multinomial", "(a, b, c) ~"), ("shifted", "by")])
def test_it_describes_one(name, words, capsys):
    assert main(["families", name]) == 0
    assert words in capsys.readouterr().out


def test_json(capsys):
    assert main(["families", "--json"]) == 0
    groups = {facts["group"] for facts in json.loads(capsys.readouterr().out).values()}
    assert groups == {"real", "positive", "bounded", "counts", "vectors", "combinators"}


def test_an_unknown_name_gets_the_nearest(capsys):
    assert main(["families", "dirichelt"]) == 2
    assert "Did you mean dirichlet?" in capsys.readouterr().err
