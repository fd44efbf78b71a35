"""What saved runs show, as gaps with intervals: query by query, against a log's replies, and by seed."""
