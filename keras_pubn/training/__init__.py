"""From a `Task` to a trained model with its estimates. Nothing here writes a run's files.

`plan.make_plan` prepares a training, and `fit.fit` carries it out:

1. `first_stage` fits classifiers that need no class prior, out of fold.
2. `priors` estimates π, ρ and the labeling mechanism from their scores.
3. `second_stage` trains the final models: on the method's risk (`steps`), or on pseudo-labels.
4. `blend` joins them into one score, and `calibrating` turns that into a probability.
5. `assess` counts the positives that are left and estimates the quality, and `checks` warns.

`search` repeats step 3 with other settings. No true label is in reach of any of them.
"""
