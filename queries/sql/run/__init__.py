"""Running a query's plan, or explaining it."""
