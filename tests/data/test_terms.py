from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer

from allsvm.data.terms import learn_terms, weigh_terms

TEXTS = st.lists(st.text("aab Éİß日_1,\n", max_size=14), max_size=6)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(TEXTS, TEXTS)
def test_terms_weigh_what_they_do_in_scikit_learn(training, later):
    training, later = [*training, "aa ab aa"], [*later, ""]
    theirs = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(training)
    vocabulary, idf, weights = learn_terms(training)
    assert vocabulary == theirs.get_feature_names_out().tolist()
    assert_allclose(weights.toarray(), theirs.transform(training).toarray())
    found = weigh_terms(later, vocabulary, idf)
    assert_allclose(found.toarray(), theirs.transform(later).toarray())
