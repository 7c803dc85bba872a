"""The basal ganglia network."""
