# The minimax concave penalty.
use: mcp
