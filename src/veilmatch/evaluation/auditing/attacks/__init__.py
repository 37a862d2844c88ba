"""The built-in adversaries. Most are tuned on practice templates before they meet the tested people."""
