"""From a failure to its place, its parameters, its cause and its smallest case. Only outputs are looked at."""
