import pytest

from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood


@pytest.fixture
def likelihood_of():
    """The log-likelihood of a model text on a table."""

    def build(text, data, **options):
        model, dataset = prepare(text, data, **options)
        return make_likelihood(model, dataset.rows)

    return build
