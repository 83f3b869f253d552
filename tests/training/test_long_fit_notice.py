"""The solver's clock is replaced by one on which each round takes a given time."""

import warnings

import pytest
from reference import blobs

from allsvm import SVC
from allsvm.training import progress, train


class Enough(Exception):
    pass


def notices(monkeypatch, seconds_a_round, **parameters):
    def on_another_clock(*fit):
        listen = progress.long_fit_notice(*fit)
        return listen and (lambda now: listen(now._replace(seconds=now.number * seconds_a_round)))

    def stop(now):
        if now.number == 4:
            raise Enough

    monkeypatch.setattr(progress, "_LEAST_WORK", 0)
    monkeypatch.setattr(train, "long_fit_notice", on_another_clock)
    with warnings.catch_warnings(record=True) as caught, pytest.raises(Enough):
        warnings.simplefilter("always")
        SVC(**parameters).fit(*blobs(30_000, 2, spread=3), callback=stop)
    return [str(one.message) for one in caught if one.category is progress.LongFitWarning]


def test_a_very_long_fit_says_so_once_in_its_first_rounds(monkeypatch):
    (message,) = notices(monkeypatch, 120)
    assert "hours" in message and "n_components" in message and 'kernel="linear"' in message


def test_a_quick_fit_of_the_same_rows_says_nothing(monkeypatch):
    monkeypatch.setattr(progress, "_WATCH_FOR", 0.015)
    assert notices(monkeypatch, 0.01) == []


def test_a_fit_with_a_short_limit_says_nothing(monkeypatch):
    assert notices(monkeypatch, 60, max_time=500) == []
