import pytest

from benday.api.fit.selection import Selection


@pytest.mark.parametrize(
    ("metric", "best"),
    [
        ("loss", 1),
        ("mae", 1),
        ("perplexity", 1),
        ("mean_squared_error", 1),
        ("brier_score_loss", 1),
        ("mean_poisson_deviance", 1),
        ("RMSE", 1),
        ("accuracy", 2),
        ("r2_score", 2),
        ("d2_absolute_error_score", 2),
    ],
)
def test_the_name_of_a_metric_says_which_way_is_better(metric, best):
    epochs = [{f"validation_{metric}": x} for x in (0.5, 0.25, 0.75)]
    assert Selection(metric, keeps_best=True, patience=None).best(epochs) == best
