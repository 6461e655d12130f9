"""Small labelled sequences, and a CRF's answers by enumeration."""

import numpy as np

from fastglm.reference import structured as reference

EXACT = {"delta": 0, "epsilon": 1e-9}


def chain_data(seed=0, n_sequences=30, n_labels=3, longest=5):
    """Dict tokens with a word, a real value and a flag, all of which hint at the label."""
    rng = np.random.default_rng(seed)
    X, y = [], []
    for _ in range(n_sequences):
        codes = np.cumsum(rng.choice([0, 1, 1, 2], rng.integers(1, longest + 1))) % n_labels
        X.append(
            [
                {
                    "word": f"w{code * 2 + rng.integers(3)}",
                    "rare": f"r{rng.integers(n_sequences)}",
                    "size": abs(code + rng.normal()),
                    "odd": bool((code + (rng.random() < 0.3)) % 2),
                }
                for code in codes
            ]
        )
        y.append([f"L{code:02}" for code in codes])
    return X, y


def word_data(seed=0, **options):
    X, y = chain_data(seed, **options)
    return [[token["word"] for token in tokens] for tokens in X], y


def array_data(seed=0, n_columns=4, **options):
    rng = np.random.default_rng(seed)
    y = chain_data(seed, **options)[1]
    means = {label: rng.normal(size=n_columns) for label in sorted({*sum(y, [])})}  # noqa: RUF017
    return [np.array([means[v] + rng.normal(size=n_columns) for v in labels]) for labels in y], y


def weights_of(model):
    weights = {("state", *key): w for key, w in model.state_features_.items()}
    weights |= {("step", *key): w for key, w in model.transition_features_.items()}
    weights |= {("own", key): w for key, w in model.function_features_.items()}
    pairs = zip(model.classes_, model.intercept_, strict=True)
    return weights | {("intercept", label): w for label, w in pairs if w}


def options_of(model, x, attributes_of=reference.attributes_of, function=None):
    def local(previous, label, i):
        found = {("state", name, label): value for name, value in attributes_of(x[i])}
        found[("intercept", label)] = 1
        if i:
            found[("step", previous, label)] = 1
        if function:
            found |= {("own", key): v for key, v in function(previous, label, x, i).items()}
        return found

    return reference.chain_options(len(x), model.classes_, local)


def agrees(path, labels):
    return all(label in (None, own) for own, label in zip(path, labels, strict=True))


def enumerated_loss(model, X, y, sample_weight=None, allowed=lambda path: True, **how):
    """The loss at the model's weights, and its gradient by name."""
    total, gradient, weights = 0, {}, weights_of(model)
    for i, (x, labels) in enumerate(zip(X, y, strict=True)):
        options = {p: own for p, own in options_of(model, x, **how).items() if allowed(p)}
        loss, own = reference.choice_loss(
            list(options.values()), [agrees(path, labels) for path in options], weights
        )
        weight = 1 if sample_weight is None else sample_weight[i]
        total += weight * loss
        for name, value in own.items():
            gradient[name] = gradient.get(name, 0) + weight * value
    return total, gradient


def flat(nested):
    return np.concatenate(list(nested))
