"""The Dash app: its pages, and the Python that each of their cards teaches."""
