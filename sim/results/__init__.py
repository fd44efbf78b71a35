"""Saved results. The files here open and write them, and each subpackage stands on the one before it:

`storage/` has the files' formats, `evidence/` measures runs, `decision/` decides, and `advice/` words that.
"""
