"""Maximum likelihood and least squares for each unit."""
