"""Programs that help to maintain veilmatch, and are not installed with it."""
