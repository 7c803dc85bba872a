"""One analysis for each paper."""
