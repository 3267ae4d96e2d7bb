"""From a log-likelihood to estimates: the search for the best maximum, refits, and the diagnosis of each optimum."""
