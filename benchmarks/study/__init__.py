"""The study of docs/study.md: its tuning, its runs, and the page that is made from their results."""
