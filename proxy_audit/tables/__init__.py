"""Episode tables as people save them."""
