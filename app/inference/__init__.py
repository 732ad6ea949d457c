"""Variable selection, feature assembly and scoring for one model."""
