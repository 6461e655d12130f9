"""Data for benchmarks and tests: made from a seed, or read from the folder in FASTGLM_DATA."""

import csv
import gzip
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

DATA = Path(os.environ.get("FASTGLM_DATA", Path(__file__).parents[2] / "shared" / "data"))
FASHION = Path(os.environ.get("FASTGLM_FASHION", "/usr/share/datasets/fashion-mnist"))
MTPL_FACTORS = ["Area", "VehPower", "VehBrand", "VehGas", "Region"]
MTPL_NUMBERS = ["VehAge", "DrivAge", "BonusMalus", "LogDensity"]


def need(name, folder=DATA):
    path = folder / name
    if not path.exists():
        pytest.skip(f"{name} is not in {folder}; docs/benchmarks.md names its source")
    return path


@lru_cache(maxsize=1)
def correlated(n_rows, n_columns, seed=0):
    """Normal columns, neighbours correlated 0.8; labels; and a noisy linear target."""
    rng = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(np.arange(n_columns), np.arange(n_columns)))
    X = rng.standard_normal((n_rows, n_columns)) @ np.linalg.cholesky(0.8**lags).T
    eta = X @ rng.normal(0, 2 / np.sqrt(n_columns), n_columns) - 0.5
    labels = (eta + rng.logistic(size=n_rows) > 0).astype(np.float64)
    return X, labels, eta + rng.standard_normal(n_rows)


def many_levels(n_rows, n_levels, effect=1.0, seed=0):
    """A frame with one large factor and five numbers, and labels."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(n_levels, size=n_rows)
    numbers = rng.standard_normal((n_rows, 5))
    eta = rng.normal(0, effect, n_levels)[codes] + numbers @ rng.normal(0, 0.5, 5) - 0.5
    frame = pd.DataFrame(numbers, columns=list("abcde"))
    frame["level"] = pd.Categorical(codes)
    return frame, (eta + rng.logistic(size=n_rows) > 0).astype(np.float64)


def one_hot(frame, drop_first=False, dense=False):
    """The frame as scikit-learn takes it, built the quickest way: straight from the codes."""
    blocks = []
    for _, column in frame.items():
        if column.dtype == "category":
            n = len(column)
            shape = (n, len(column.cat.categories))
            block = sp.csr_matrix((np.ones(n), column.cat.codes, np.arange(n + 1)), shape=shape)
            blocks.append(block[:, 1:] if drop_first else block)
        else:
            blocks.append(sp.csr_matrix(column.to_numpy(np.float64)[:, None]))
    matrix = sp.hstack(blocks, format="csr")
    return matrix.toarray() if dense else matrix


def mtpl():
    """French motor policies: features, claim counts, exposures and total claim amounts."""
    policies = pd.read_parquet(need("freMTPL2freq.parquet"))
    claims = pd.read_csv(need("freMTPL2sev.csv.gz"))
    policies["LogDensity"] = np.log(policies["Density"])
    policies["VehPower"] = policies["VehPower"].astype("category")
    amounts = claims.groupby("IDpol")["ClaimAmount"].sum()
    policies["Amount"] = policies["IDpol"].map(amounts).fillna(0.0)
    return policies, claims.merge(policies, on="IDpol")


def fashion():
    def read(name, header):
        with gzip.open(need(name, FASHION)) as file:
            return np.frombuffer(file.read(), np.uint8, offset=header)

    pixels = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    return pixels / 255, read("train-labels-idx1-ubyte.gz", 8)


def a9a():
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(str(need("a9a.gz")), n_features=123)
    X = sp.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    return X, (y > 0).astype(np.float64)


def ewt_words():
    """A row for each token of English EWT: word, affixes, case and neighbours; and its tag."""
    from sklearn.feature_extraction import DictVectorizer

    rows, tags = [], []
    with gzip.open(need("en_ewt-ud-train.conllu.gz"), "rt", encoding="utf-8") as file:
        sentences = file.read().strip().split("\n\n")
    for sentence in sentences:
        lines = [line.split("\t") for line in sentence.split("\n")]
        tokens = [fields for fields in lines if fields[0].isdigit()]
        words = ["<s>", *(fields[1].lower() for fields in tokens), "</s>"]
        for at, fields in enumerate(tokens, start=1):
            word = words[at]
            near = {"before": words[at - 1], "after": words[at + 1]}
            affixes = {"start": word[:2], "end2": word[-2:], "end3": word[-3:]}
            rows.append({"word": word, "title": str(fields[1].istitle()), **near, **affixes})
            tags.append(fields[3])
    X = sp.csr_matrix(DictVectorizer().fit_transform(rows))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, np.unique(tags, return_inverse=True)[1]


def sms():
    path = need("SMSSpamCollection.tsv.gz")
    table = pd.read_csv(path, sep="\t", names=["label", "text"], quoting=csv.QUOTE_NONE)
    return table["text"].to_numpy(object), (table["label"] == "spam").to_numpy()


def nist(name):
    """X, y, whether there is an intercept, and the certified coefficients with it first."""
    lines = need(f"nist/{name}.dat").read_text().splitlines()
    certified = {
        w[0]: float(w[1]) for w in map(str.split, lines[30:60]) if w and w[0][1:].isdigit()
    }
    table = np.loadtxt(lines[60:])
    X, intercept = table[:, 1:], "B0" in certified
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(certified) - intercept + 1)
    return X, table[:, 0], intercept, np.array(list(certified.values()))


def adult():
    """The census frame as it comes, unscaled, and whether income exceeds 50K."""
    table = pd.read_csv(need("adult.data.gz"), header=None, skipinitialspace=True)
    return table.iloc[:, :-1], (table.iloc[:, -1] == ">50K").to_numpy()


def california():
    table = np.loadtxt(need("cal_housing.data.gz"), delimiter=",")
    return table[:, :-1], table[:, -1]


def sparse_rows(n_rows, n_columns, per_row, seed=0):
    """One normal value in each of `per_row` bands of columns, and labels."""
    rng = np.random.default_rng(seed)
    band = n_columns // per_row
    columns = rng.integers(band, size=(n_rows, per_row), dtype=np.int32)
    columns += band * np.arange(per_row, dtype=np.int32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * per_row
    values = rng.standard_normal(n_rows * per_row)
    X = sp.csr_matrix((values, columns.ravel(), starts), shape=(n_rows, n_columns))
    eta = X @ rng.normal(0, 2 / np.sqrt(per_row), n_columns)
    return X, (eta + rng.logistic(size=n_rows) > 0).astype(np.float64)


def white_wine():
    """Eleven measurements, unscaled, and the tasters' grades from 3 to 9."""
    table = pd.read_csv(need("winequality-white.csv.gz"), sep=";")
    return np.ascontiguousarray(table.iloc[:, :-1]), table["quality"].to_numpy()


def graded(n_rows, n_columns, seed=0):
    """Correlated columns, and five ordered classes."""
    X = correlated(n_rows, n_columns, seed)[0]
    rng = np.random.default_rng(seed + 1)
    latent = X @ rng.normal(0, 1 / np.sqrt(n_columns), n_columns) + rng.logistic(size=n_rows)
    return X, np.searchsorted([-2, -0.5, 0.7, 2.2], latent)


def few_effects(n_rows, n_columns, seed=0):
    """Normal columns, neighbours correlated 0.5, of which 20 matter; labels; and a noisy target."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    for j in range(1, n_columns):
        X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
    eta = X[:, rng.choice(n_columns, 20, replace=False)] @ rng.normal(0, 0.6, 20)
    labels = (eta + rng.logistic(size=n_rows) > 0).astype(np.float64)
    return X, labels, eta + rng.standard_normal(n_rows)


def ewt_nouns():
    """The first 60,000 tokens of `ewt_words`, whose columns are highly collinear; noun or not."""
    X, tags = (part[:60_000] for part in ewt_words())
    return X[:, np.flatnonzero(X.getnnz(axis=0))].sorted_indices(), (tags == 7).astype(np.float64)


def sms_words():
    """TF-IDF of words and word pairs, and whether each message is spam."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts, is_spam = sms()
    X = sp.csr_matrix(TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts))
    X.sort_indices()
    return X, is_spam.astype(np.float64)
