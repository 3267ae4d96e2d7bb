"""NaiveBayes against scikit-learn's GaussianNB: 10-fold log-loss and accuracy on its bundled data sets.

    python benchmarks/naive_bayes.py

Exits with 1 unless the predictive and the KDE classifiers have a lower log-loss than GaussianNB in the geometric mean,
and a change of one column's units leaves the default's log-loss as it was.
"""

import sys

import numpy as np
from scipy import stats
from sklearn import datasets
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from thetahat.learn import NaiveBayes

CLASSIFIERS = {
    "GaussianNB": GaussianNB(),
    "default": NaiveBayes(),
    "predictive": NaiveBayes(method="predictive"),
    "kde": NaiveBayes("kde"),
}
RESCALED = "wine, one column × 1e6"


def tables():
    """Name -> (X, y)."""
    names = ("iris", "wine", "breast_cancer", "digits")
    found = {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in names}
    rows, classes = found["wine"]
    return found | {RESCALED: (rows * np.r_[1e6, np.ones(rows.shape[1] - 1)], classes)}


def scores(classifier, rows, classes):
    """Log-loss, with probabilities clipped as in scikit-learn's log_loss, and accuracy."""
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    shares = cross_val_predict(classifier, rows, classes, cv=folds, method="predict_proba")
    own = shares[np.arange(len(classes)), classes].clip(min=np.finfo(float).eps)
    return -np.log(own).mean(), (shares.argmax(axis=1) == classes).mean()


def main():
    print(f"{'log-loss (accuracy)':24}" + "".join(f"{name:>17}" for name in CLASSIFIERS))
    losses = {}
    for name, table in tables().items():
        found = [scores(classifier, *table) for classifier in CLASSIFIERS.values()]
        losses[name] = [loss for loss, _ in found]
        print(f"{name:24}" + "".join(f"{loss:9.3f} ({accuracy:.3f})" for loss, accuracy in found))
    steady = np.isclose(losses.pop(RESCALED)[1], losses["wine"][1])
    means = stats.gmean(list(losses.values()))
    return 0 if steady and means[2:].max() < means[0] else 1


if __name__ == "__main__":
    sys.exit(main())
