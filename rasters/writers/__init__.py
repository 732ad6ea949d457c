"""File encoders for maps and stack layers."""
