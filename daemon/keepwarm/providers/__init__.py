"""Wire formats and prices."""
