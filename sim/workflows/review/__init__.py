"""`evolvesim review`: a sheet of the queries that are most worth labelling."""
