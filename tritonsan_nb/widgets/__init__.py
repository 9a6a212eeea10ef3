"""The explorer, made of stock ipywidgets."""
