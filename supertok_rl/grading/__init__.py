"""Finding and comparing answers."""
