"""Category learning: sorting stimuli that vary on two dimensions into two categories."""
