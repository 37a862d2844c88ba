"""Attacks on template protection schemes, and what they show of linkability, irreversibility and renewability."""
