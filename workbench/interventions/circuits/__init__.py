"""How does the model compute it? Attribution to parts and edges, paths, and circuits."""
