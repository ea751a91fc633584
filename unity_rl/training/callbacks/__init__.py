"""All that happens around the loop."""
