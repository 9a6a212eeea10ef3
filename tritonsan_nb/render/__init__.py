"""Results as text, HTML and SVG."""
