"""Judging an aligned face before its embedding is used. docs/photos.md describes each step exactly."""
