"""Pictures of structures and of a model, and the page of a fit."""
