"""Users' own methods and populations: how they are loaded, and how an edit of them is noticed."""
