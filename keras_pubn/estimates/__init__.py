"""What can be estimated without true labels. Everything here is NumPy, on out-of-fold scores.

P is the labeled positives, N the labeled negatives, and U the unlabeled rows. The count of the
positives that are left is made in three steps:

1. `summaries` reduces the first stage's scores to summary statistics.
2. `learned_prior` and `posterior` turn those into a distribution of positives along the list.
3. `counts.count_left` updates that distribution with a review's answers, and gives the count.

`blending` weighs the models of an ensemble, `calibration` turns scores into probabilities, and
`metrics` estimates their quality. Every interval is a 90% one.
"""
