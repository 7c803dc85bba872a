"""Card sorting, for both baselines. Its cases extrapolate, so `__main__` defines them."""

CASES = {}


def build_trial_data(plan):
    trials = plan.study.trials
    return {
        "card": trials[["color_key", "shape_key", "number_key"]].to_numpy(dtype=int),
        "response": trials["response"].to_numpy(dtype=int),
        "feedback": trials["feedback"].to_numpy(dtype=int),
    }
