"""The commands that set up a deployment, run it and keep it."""
