"""Messages, numbers and values as people read and type them."""
