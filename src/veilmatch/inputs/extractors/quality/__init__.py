"""Judging an aligned face before its embedding is used. docs/specification/photo-check.md has each step."""
