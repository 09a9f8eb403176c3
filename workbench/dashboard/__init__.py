"""The Dash app: declared pages, and thin callbacks onto `workbench.reports`."""
