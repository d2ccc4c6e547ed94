"""Plans a sweep, runs its rows in workers, and keeps the results."""
