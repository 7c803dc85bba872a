"""From a plan to estimates and posterior summaries."""
