"""Corrections of facts, which may change again."""
