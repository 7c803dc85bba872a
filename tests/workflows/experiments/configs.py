"""Simulated designs that take a fraction of a second to fit."""

SELECTION = {
    "model": "q-learning",
    "seed": 1,
    "task": {"schedule": "standard", "blocks": 1},
    "sampler": {"chains": 2, "max_draws": 50},
    "simulation": {
        "groups": {"HC": {"participants": 3}, "PD": {"participants": 3}},
        "parameters": {"beta": {"median": 8, "sd": 0.1, "effects": {"group=PD": -1.0}}},
    },
}


def override_simulation(config=SELECTION, **overrides):
    return config | {"simulation": config["simulation"] | overrides}
