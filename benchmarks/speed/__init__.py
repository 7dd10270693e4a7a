"""Times every interface. Run it with `make bench`."""
