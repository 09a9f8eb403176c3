"""The look, layout and export that all figures share. It knows no analysis."""
