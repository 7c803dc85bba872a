"""The validated study, its descriptive statistics and the plan of its fit."""
