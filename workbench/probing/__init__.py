"""Is this quantity in the model, and where?"""
