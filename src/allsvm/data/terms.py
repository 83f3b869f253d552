"""TF-IDF of a text's words and bigrams, as scikit-learn's `TfidfVectorizer` weighs them.

Only learning a vocabulary imports scikit-learn, which takes longer than a small prediction does.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

MAX_TERMS = 2_000_000
_WORD = re.compile(r"\b\w\w+\b")


def terms_of(text: str) -> list[str]:
    words = _WORD.findall(text.lower())
    return [*words, *map(" ".join, zip(words, words[1:], strict=False))]


def learn_terms(texts: Sequence[str]) -> tuple[list[str], np.ndarray, sparse.csr_matrix]:
    """The sorted vocabulary, its IDF and the texts' weights. Raises ValueError without a word."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=terms_of, max_features=MAX_TERMS, dtype=np.float64)
    counts = sparse.csr_matrix(counter.fit_transform(texts))
    n_texts_with = np.bincount(counts.indices, minlength=counts.shape[1])
    idf = np.log((1 + len(texts)) / (1 + n_texts_with)) + 1
    return counter.get_feature_names_out().tolist(), idf, _weighed(counts, idf)


def weigh_terms(texts: Sequence[str], vocabulary: list[str], idf: np.ndarray) -> sparse.csr_matrix:
    """Shape (texts, terms). The vocabulary is sorted."""
    place_of, ends = _Places(vocabulary).__getitem__, [0]
    places: list[int] = []
    for text in texts:
        places += map(place_of, terms_of(text))
        ends.append(len(places))
    found = np.array(places, np.int32)
    entries = (found >= 0).astype(np.float64), np.maximum(found, 0), ends
    counts = sparse.csr_matrix(entries, (len(texts), len(vocabulary)))
    counts.eliminate_zeros()
    return _weighed(counts, idf)


@dataclass
class _Places(dict[str, int]):
    """Each term's position, or −1. To index a whole vocabulary costs more than a few rows do."""

    vocabulary: list[str]

    def __missing__(self, term: str) -> int:
        at = bisect_left(self.vocabulary, term)
        is_known = at < len(self.vocabulary) and self.vocabulary[at] == term
        return self.setdefault(term, at if is_known else -1)


def _weighed(counts: sparse.csr_matrix, idf: np.ndarray) -> sparse.csr_matrix:
    """In place: (1 + log count) × IDF, with each row scaled to length 1."""
    counts.sum_duplicates()
    weights = (1 + np.log(counts.data)) * idf[counts.indices]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    counts.data = weights / np.sqrt(np.bincount(rows, weights * weights))[rows]
    return counts
