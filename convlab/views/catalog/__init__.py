"""The registered views, a file for each family."""
