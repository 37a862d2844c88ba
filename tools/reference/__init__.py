"""Writes the pages of the manual that come from the code: python -m tools.reference"""
