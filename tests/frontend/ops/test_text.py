import pytest
from one_node import matches_runtime, sample


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("shape", [(2,), (3, 23)])
@pytest.mark.parametrize("shortest", [1, 2])
def test_ngram_counts(mode, shape, shortest):
    matches_runtime(
        "TfIdfVectorizer",
        sample(*shape, dtype="i4", low=0, high=2),
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=2,
        pool_int64s=[0, 2, 1, 1, 2, 0, 0, 1, 2],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[0, 1, 2, 3, 4],
        weights=[0.5, 1.5, 2.0, 3.0, 4.0],
    )
