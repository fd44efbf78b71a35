"""`report.html`: one page, about one run or many, that needs nothing beside it."""
