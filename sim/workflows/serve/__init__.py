"""The live server: a deployment behind HTTP."""
