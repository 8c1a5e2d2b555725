"""One HTML file about a fitted model, which needs neither a network nor JavaScript."""
