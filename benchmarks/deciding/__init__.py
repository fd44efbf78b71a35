"""How good the advice on a log is."""
