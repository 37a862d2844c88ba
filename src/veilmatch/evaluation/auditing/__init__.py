"""Attacks on template protection schemes, and the four demands of ISO/IEC 24745."""
