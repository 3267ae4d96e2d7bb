"""Under- and overfitting in one picture: polynomials of degree 0 to 9, fitted to 40 points near a cubic."""

import matplotlib.pyplot as plt
import numpy as np

import thetahat as th


def polynomial(degree):
    return f"y ~ normal({' + '.join(['b0', *(f'b{j}*x^{j}' for j in range(1, degree + 1))])}, sd)"


rng = np.random.default_rng(4)
x, grid = np.sort(rng.uniform(-1, 1, 40)), np.linspace(-1.08, 1.08, 200)
cubic = np.polynomial.Polynomial([1, -1.5, 0.5, 3])
data = {"x": x, "y": cubic(x) + 0.35 * rng.normal(size=len(x))}

choice = th.compare({degree: polynomial(degree) for degree in range(10)}, data, "cv")
print(choice)
print(choice.interval("mean(y, x=1)"))  # includes the doubt about the degree

figure, (curves, errors) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
curves.plot(x, data["y"], "k.")
for degree, verdict in ((1, "underfits"), (choice.best, "chosen"), (9, "overfits")):
    curves.plot(grid, choice.fits[degree].predict({"x": grid})["mean"], label=f"degree {degree}: {verdict}")
curves.set(xlabel="x", ylabel="y", ylim=(-1.5, 4))
curves.legend()

degrees = range(10)
errors.plot(degrees, [-choice.fits[d].loglik / choice.n for d in degrees], "o-", color="0.6", label="training rows")
errors.plot(degrees, [choice.scores[d] / 2 / choice.n for d in degrees], "ko-", label="held-out rows")
errors.set(xlabel="degree", ylabel="error: -log density per row", xticks=degrees, ylim=(0, 1.6))
errors.legend()
figure.savefig("overfitting.png", dpi=150)
