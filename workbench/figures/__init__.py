"""Results to Plotly figures. Nothing here runs a model or writes a file."""
