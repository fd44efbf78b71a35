"""Telling whether two questions ask the same thing, as `memory` must."""
