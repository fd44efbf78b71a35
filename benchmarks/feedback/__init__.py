"""What each kind of feedback is worth, on real data. docs/feedback.md has the results."""
