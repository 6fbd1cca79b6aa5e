"""The watch loop, the API and the page."""
