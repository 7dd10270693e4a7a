"""What pings cost and saved: `books` adds up the store's rows, and `terminal` and `formats` show them."""
