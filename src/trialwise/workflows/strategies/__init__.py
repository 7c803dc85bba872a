"""The best category model for each participant and block."""
