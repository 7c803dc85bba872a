import pandas as pd

from tests.study.samples import load_study, make_sample, replace_cells, save_frame


def test_inputs_record_the_file_and_trial_index_despite_exclusions(tmp_path):
    frame = make_sample().sample(frac=1, random_state=1).reset_index(drop=True)
    frame = replace_cells(frame, frame["participant"].eq("7").idxmax(), trial="broken")
    save_frame(frame[:20], tmp_path / "a" / "trials.csv")
    save_frame(frame[20:], tmp_path / "b" / "trials.csv")
    study = load_study(tmp_path, exclude={"participants": ["7"], "max_missed": 0.1})
    inputs = study.inputs
    assert inputs["file"].tolist() == ["a/trials.csv"] * 20 + ["b/trials.csv"] * 28
    assert inputs["row"].tolist() == [*range(2, 22), *range(2, 30)]
    assert inputs["participant"].tolist() == frame["participant"].tolist()
    assert inputs["trial"].isna().sum() == 1
    is_included = (frame["participant"] != "7") & (frame["session"] == "2")
    assert ((inputs["place"] >= 0) == is_included).all()
    trials = study.to_frame().iloc[inputs["place"][is_included]]
    assert trials.to_csv(index=False) == frame[is_included].to_csv(index=False)


def test_dataframe_rows_are_labeled_by_its_index():
    frame = make_sample().set_axis([f"r{row}" for row in range(48)])
    assert load_study(frame).inputs["row"].tolist() == list(frame.index)
    assert (
        load_study(pd.concat([make_sample()[:24], make_sample()[24:].set_axis(range(24))]))
        .inputs["row"]
        .is_unique
    )
