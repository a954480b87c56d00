"""What `testing.check_middleware` is made of."""
