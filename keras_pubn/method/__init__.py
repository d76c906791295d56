"""PUbN and its relatives: their risks, and the Keras model that minimises them.

Hsieh, Niu and Sugiyama, "Classification from Positive, Unlabeled and Biased Negative Data",
ICML 2019. This folder can be read alone: it imports no other folder of the package.

Notation
--------
    y      the true label, +1 or −1
    s      +1 for positives and for the kinds of negative that get labeled, and otherwise −1
    P      a sample of the positives, p(x | y = +1)
    bN     a sample of the biased negatives, p(x | y = −1, s = +1)
    U      a sample of the whole population, p(x)
    π      the class prior, p(y = +1); `prior` in the code
    ρ      p(y = −1, s = +1): the share of the population that bN stands for
    σ(x)   p(s = +1 | x), and σ̂ its estimate
    η      a threshold on σ̂
    g, ℓ   the network's logit, and a loss of the margin, by default ln(1 + exp(−g))

A row's *group* is P, bN or U.

The two steps
-------------
1. Learn σ̂ by non-negative PU learning, with P and bN together as the labeled class.
2. Learn g from P, from bN, and from the negatives that bN lacks. Where σ̂ ≤ η, rows of U stand in
   for those with the weight 1 − σ̂. Where σ̂ > η, rows of P and bN do, with the weight (1 − σ̂)/σ̂.

    first = PUbNModel(network(), Risk("sigma", prior, rho))
    first.compile("adam")
    first.fit(interleave(positive, unlabeled, negative))

    eta = choose_eta(keras.ops.sigmoid(first(unlabeled)), 0.7, prior, rho)

    second = PUbNModel(network(), Risk("pubn", prior, rho, eta=eta))
    second.compile("adam")
    second.fit(interleave(positive, unlabeled, negative, sigma=first))

`fit_network` and `pubn train` take these steps for you, in `training/`.

Where things are
----------------
The paper:
    risks.py          each risk as its formula (`Risk.table`), the choice of η (`choose_eta`), and
                      each method as a sequence of steps (`METHODS`)
    train_step.py     the `train_step`, in which the gradient is reversed, and the `test_step`
    losses.py         from logits to the value of a risk, and to the validation criterion
    bound.py          the bound on the excess risk

Other risks:
    newer.py          Dist-PU, VPU and TEDⁿ, written as a user's own risk is
    global_batch.py   what such a risk sees of a batch, on any number of replicas

Using it with Keras:
    model.py          `PUbNModel`, which adds `compile`, `fit`, `evaluate` and saving to those steps
    batches.py        `interleave`, which puts rows of every group in each batch
    metrics.py        precision, recall and AUC, estimated without true labels
    checks.py         the networks, batches and arguments that are refused
"""
