"""The commands that measure accuracy and privacy. None of them needs a deployment."""
