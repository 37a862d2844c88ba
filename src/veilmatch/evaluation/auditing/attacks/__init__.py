"""Attacks that are tuned on practice templates before they meet the tested people."""
