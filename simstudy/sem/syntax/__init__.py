"""From lavaan syntax to statements, and from those to a parameter table. Selectors pick its rows."""
