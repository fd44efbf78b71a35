"""A deployed model that learns from feedback, whether its users are simulated or real.

A `replica` answers, and the `coordinator` holds all else. Feedback passes through the `screen` (from clients
only), the `inbox` and the `schedule` into an `update`, whose version the `gate` judges.
"""
