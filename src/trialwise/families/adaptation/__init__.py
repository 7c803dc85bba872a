"""Motor adaptation to force fields and rotations."""
