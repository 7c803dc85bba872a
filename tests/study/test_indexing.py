from tests.study.samples import assert_is_sample, load_study, make_sample, read_error_message, replace_cells

IS_FIRST_HALF = make_sample()["trial"] <= "3"


def test_a_group_written_on_one_row_applies_to_the_participant():
    assert_is_sample(
        load_study(make_sample().assign(group=make_sample()["group"].mask(make_sample().index % 12 > 0, "")))
    )


def test_a_participant_without_a_group_is_rejected():
    assert "participant 007 has no group" in read_error_message(
        replace_cells(make_sample(), range(12), group="")
    )


def test_without_sessions_each_medication_state_is_a_unit():
    study = load_study(make_sample()[24:].drop(columns="session"))
    assert study.units["medication"].tolist() == ["off", "on", "off", "on"]
    assert study.trials.groupby("unit").size().tolist() == [6] * 4


def test_without_sessions_a_blank_medication_is_rejected():
    frame = replace_cells(make_sample()[24:].drop(columns="session"), 26, medication="")
    assert "column `medication`, index 26: the value is missing" in read_error_message(frame)


def test_a_session_has_one_medication_state():
    assert "has 'off' here, but 'on' in index 24" in read_error_message(
        replace_cells(make_sample(), 26, medication="off")
    )


def test_a_blank_session_is_rejected():
    assert "index 8: the session is missing" in read_error_message(
        replace_cells(make_sample(), 8, session="")
    )


def test_trial_numbers_may_restart_with_each_block():
    frame = make_sample().assign(block=IS_FIRST_HALF.map({True: "2", False: "10"}))
    frame["trial"] = (frame["trial"].astype(int) - 1) % 3 + 1
    assert load_study(frame[::-1]).trials["color_key"].equals(load_study(make_sample()).trials["color_key"])


def test_continuous_trial_numbers_take_precedence_over_block_labels():
    frame = make_sample().assign(block=IS_FIRST_HALF.map({True: "B", False: "A"}))
    assert load_study(frame).trials.drop(columns="block").equals(load_study(make_sample()).trials)


def test_a_covariate_has_one_value_per_session():
    frame = replace_cells(make_sample().assign(age="60"), 2, age="61")
    assert "A covariate has one value per session" in read_error_message(frame, formula="~ age")
    assert "varies by trial" in read_error_message(frame, formula="~ feedback")
    assert "names `height`, but there is no such column" in read_error_message(frame, formula="~ height")
