"""Names that modules outside this package import."""

from thetahat.language.vocabulary import is_vector as is_vector
