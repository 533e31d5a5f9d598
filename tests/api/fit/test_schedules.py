"""Where a run is in its learning rate's schedule."""

import pytest
from trainers import batch, mlp, trainer

import benday
from benday import AdamW, LinearSchedule

JOB = {"data": batch(), "batch_size": 12, "progress": False}


def rates(session, epochs, **arguments):
    return [record["lr"] for record in session.fit(**JOB, epochs=epochs, **arguments)]


def test_a_new_schedule_begins_anew_and_the_same_one_goes_on():
    session = trainer(mlp(), AdamW(0.5))
    rates(session, 5)
    session.optimizer = AdamW(LinearSchedule(4, 4))
    assert rates(session, 2) == [4, 3]
    session.optimizer = AdamW(LinearSchedule(4, 4), weight_decay=0)
    assert rates(session, 2) == [2, 1]
    with pytest.raises(benday.InputError, match=r"0 for every step.*run for 4 updates"):
        rates(session, 2)
    session.optimizer = AdamW(schedule := LinearSchedule(4, 4))  # The equal one had ended.
    assert rates(session, 2) == [4, 3]
    session.optimizer = AdamW(schedule, overrides={"last.*": {"lr": lambda step: 0.1}})
    assert rates(session, 1) == [2]
    session.optimizer.lr = lambda step: step / 8
    assert rates(session, 2) == [0, 1 / 8]


def test_so_it_is_after_a_checkpoint(tmp_path):
    path, make = tmp_path / "c", lambda steps: trainer(mlp(), AdamW(LinearSchedule(steps, steps)))
    rates(make(4), 2, checkpoint=path)
    for steps, expected in (4, [2, 1]), (8, [8, 7]):
        (session := make(steps)).load_checkpoint(path)
        assert rates(session, 2) == expected
    assert rates(make(8), 4, checkpoint=path, resume=True) == [4, 3, 6, 5]


def test_functions_that_both_warm_up_from_zero_are_told_apart(tmp_path):
    rates(trainer(mlp(), AdamW(lambda step: step / 4)), 3, checkpoint=tmp_path / "c")
    (session := trainer(mlp(), AdamW(lambda step: step / 8))).load_checkpoint(tmp_path / "c")
    assert rates(session, 2) == [0, 1 / 8]


def test_a_script_of_two_phases_can_be_run_again(tmp_path):
    def script(epochs):
        session, resuming = trainer(mlp(), AdamW(0.5)), {"checkpoint": tmp_path / "c", "resume": 1}
        rates(session, 2, **resuming)
        session.optimizer = AdamW(LinearSchedule(4, 4))
        return rates(session, epochs, **resuming)

    assert script(4) == [0.5, 0.5, 4, 3]
    assert script(6) == [0.5, 0.5, 4, 3, 2, 1]


def test_a_rate_of_zero_is_refused_only_if_no_weight_has_another():
    with pytest.raises(benday.InputError, match="0 for every step"):
        rates(trainer(mlp(), AdamW(0)), 1)
    assert rates(trainer(mlp(), AdamW(0, overrides={"last.*": {"lr": 0.1}})), 1) == [0]


def test_a_number_cannot_follow_a_function_whose_peak_is_unknown():
    AdamW(lambda step: 1, overrides={"first.*": {"lr": 0}, "last.*": {"lr": lambda step: 2}})
    with pytest.raises(benday.InputError, match="give the override a function too"):
        AdamW(lambda step: 1, overrides={"last.*": {"lr": 2}})
